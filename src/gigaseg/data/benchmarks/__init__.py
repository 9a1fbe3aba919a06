"""The papers' data sets, read as they are downloaded."""
