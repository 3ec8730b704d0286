const SETTINGS_KEY = "gleason-jax view 1";
const USUAL_SETTINGS = { hidden: ["non-tumor"], opacity: 45, changed: 0 };

/** Settings from their JSON, or the usual ones if it is anything else. */
function parseSettings(text) {
  try {
    const { hidden, opacity, changed } = JSON.parse(text);
    return { hidden: hidden.map(String), opacity: clamp(Number(opacity) || 0, 0, 100), changed: Number(changed) || 0 };
  } catch {
    return USUAL_SETTINGS;
  }
}

// A browser that blocks storage throws, and then settings last as long as the page.
function storedSettings() {
  try {
    return parseSettings(localStorage.getItem(SETTINGS_KEY));
  } catch {
    return USUAL_SETTINGS;
  }
}

function storeSettings(settings) {
  try {
    localStorage.setItem(SETTINGS_KEY, JSON.stringify(settings));
  } catch {}
}
