"""Ways to run a trained network: raw pixels in, labels out."""
