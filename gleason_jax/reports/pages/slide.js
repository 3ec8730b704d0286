"use strict";
const slide = JSON.parse(document.getElementById("data").textContent);
const viewer = new SlideViewer(document.getElementById("viewer"));

if (slide.tiles) {
  const written = new Set(slide.tiles.names);
  slide.tiles.url = (...place) => (written.has(place.join("-")) ? `${slide.tiles.folder}/${place.join("-")}.jpg` : null);
}
viewer.open(slide);

// Firefox gives each file a storage of its own, so the settings travel in the address too.
const state = new URLSearchParams(location.hash.slice(1));
viewer.settings = Page.parseSettings(state.get("view"));
function noteSettings() {
  if (!viewer.settings.changed) return;
  state.set("view", JSON.stringify(viewer.settings));
  history.replaceState(null, "", `#${state}`);
  passStateOn();
}
viewer.toolbar.addEventListener("change", noteSettings);
noteSettings();

for (const button of document.querySelectorAll("button[data-box]")) {
  button.onclick = () => {
    document.getElementById("viewer").scrollIntoView({ block: "nearest" });
    viewer.show(JSON.parse(button.dataset.box));
  };
}
