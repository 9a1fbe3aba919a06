// Zoom 0 shows the image at its own size, and each zoom below it is a level of tiles.
const settings = JSON.parse(document.getElementById("settings").textContent);
const present = settings.present.map(atob);
const bounds = L.latLngBounds([0, 0], [-settings.height, settings.width]);
const lowest = 1 - present.length;
const map = L.map("map", {
  crs: L.CRS.Simple,
  minZoom: lowest - 1,
  maxZoom: 5,
  zoomSnap: 0,
  wheelPxPerZoomLevel: 40,
  maxBounds: bounds.pad(1),
  attributionControl: false,
});

const Tiles = L.TileLayer.extend({
  getTileUrl({ x, y, z }) {
    const name = this.options.className;
    return `${settings.folder}/${name}/${-z}/${y}/${x}.${name === "image" ? "jpg" : "png"}`;
  },
  // An empty tile has no file.
  createTile(place, done) {
    const across = Math.ceil(settings.width / (settings.tile * 2 ** -place.z));
    const layers = present[-place.z].charCodeAt(place.y * across + place.x);
    if (layers >> this.options.zIndex & 1) return L.TileLayer.prototype.createTile.call(this, place, done);
    const tile = Object.assign(document.createElement("div"), { complete: true });
    setTimeout(() => done(null, tile));
    return tile;
  },
});

const first = settings.layers.includes("prediction") ? "prediction" : "truth";
settings.layers.forEach((name, index) => {
  const layer = new Tiles("", {
    className: name,
    zIndex: index,
    tileSize: settings.tile,
    bounds,
    minZoom: lowest - 1,
    minNativeZoom: lowest,
    maxNativeZoom: 0,
  });
  const box = document.getElementById(`show-${name}`);
  const slider = document.getElementById(`opacity-${name}`);
  const update = () => (box.checked ? layer.setOpacity(+slider.value).addTo(map) : layer.remove());
  box.checked = name === "image" || name === first;
  slider.value = { image: 1, errors: 0.8 }[name] ?? 0.5;
  box.addEventListener("change", update);
  slider.addEventListener("input", () => {
    box.checked = true;
    update();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === name[0] && !event.ctrlKey && !event.metaKey && !event.altKey) box.click();
  });
  update();
});

function addControl(position, element) {
  Object.assign(L.control({ position }), { onAdd: () => element }).addTo(map);
  return element;
}

const place = addControl("bottomright", Object.assign(L.DomUtil.create("div"), { id: "place" }));
map.on("mousemove", ({ latlng }) => {
  const text = `column ${Math.floor(latlng.lng)}, row ${Math.floor(-latlng.lat)}`;
  place.textContent = bounds.contains(latlng) ? text : "";
});

const scale = addControl("bottomleft", L.DomUtil.create("div", "leaflet-control-scale-line"));
map.on("zoomend", () => {
  const perPixel = (settings.metres ?? 1) / 2 ** map.getZoom();
  const power = 10 ** Math.floor(Math.log10(150 * perPixel));
  const length = power * [5, 2, 1].find((n) => n * power <= 150.001 * perPixel);
  const units = settings.metres ? [[1e3, "km"], [1, "m"], [1e-3, "mm"], [1e-6, "µm"]] : [[1, "px"]];
  const [size, unit] = units.find(([size]) => length >= 0.999 * size) ?? units.at(-1);
  scale.style.width = `${length / perPixel}px`;
  scale.textContent = `${+(length / size).toPrecision(3)} ${unit}`;
  map.getContainer().classList.toggle("enlarged", map.getZoom() > 1);
});
map.fitBounds(bounds, { padding: [12, 12] });
