// The form that takes a patch's pixel size, and shows how large the patch then is.
import { element } from "./elements.js";

export class PixelSizeForm {
  #picture;
  #analyze;
  #size = element("span", { className: "soft" });
  #problem = element("span", { role: "alert" });
  #controls = element("fieldset");
  field = element("input", { inputMode: "decimal", required: true, ariaLabel: "µm per pixel" });
  form = element("form", { className: "pixel-size", autocomplete: "off" }, this.#controls, this.#problem);

  // `analyze` takes the size as a number. `buttons` follow the one that submits.
  constructor(picture, value, analyze, ...buttons) {
    this.#picture = picture;
    this.#analyze = analyze;
    this.#controls.append(
      element("label", {}, this.field, "µm per pixel"), element("button", { className: "main" }, "Confirm and analyze"), ...buttons, this.#size);
    picture.addEventListener("load", () => this.#showSize());
    this.field.oninput = () => this.#showSize();
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.send();
    };
    this.fill(value);
  }

  fill(value) {
    this.field.value = value;
    this.#showSize();
  }

  async send() {
    if (this.#controls.disabled) return;
    this.#controls.disabled = true;
    this.#problem.textContent = "";
    this.#size.textContent = "Analyzing…";
    try {
      if (!(this.#mpp > 0)) throw new Error("The pixel size must be a number, such as 0.5.");
      await this.#analyze(this.#mpp);
    } catch (error) {
      this.#problem.textContent = error.message;
    }
    this.#controls.disabled = false;
    this.#showSize();
    if (this.#problem.textContent && document.activeElement === document.body) this.field.focus();
  }

  get #mpp() {
    return Number(this.field.value.replace(",", ".").replace(/[µμu]m.*/i, ""));
  }

  #showSize() {
    const [width, height] = [this.#picture.naturalWidth, this.#picture.naturalHeight].map((side) => Math.round(side * this.#mpp));
    this.#size.textContent = width > 0 ? `The patch is then ${width} × ${height} µm.` : "About 0.25 at 40×, 0.5 at 20× and 1 at 10×.";
  }
}
