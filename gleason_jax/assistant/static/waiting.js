// A patch that waits until its pixel size is given or confirmed. Resetting its form discards it.
import { element } from "./elements.js";

export function waitingPatch(file, desk, upload) {
  const field = element("input", { value: desk.lastMpp, inputMode: "decimal", required: true, ariaLabel: "µm per pixel" });
  const picture = element("img", { src: URL.createObjectURL(file), alt: "" });
  const [size, problem] = [element("span", { className: "soft" }), element("span", { role: "alert" })];
  const send = element("button", { className: "main" }, "Confirm and analyze");
  const discard = element("button", { type: "reset" }, "Discard");
  const form = element("form", { autocomplete: "off" }, picture, element("label", {}, field, "µm per pixel"), size, send, discard, problem);
  const mpp = () => Number(field.value.replace(",", "."));
  picture.onload = field.oninput = () => {
    const [width, height] = [picture.naturalWidth, picture.naturalHeight].map((side) => Math.round(side * mpp()));
    size.textContent = width ? `so ${width} × ${height} µm` : "about 0.25 at 40×, 0.5 at 20× and 1 at 10×";
  };
  form.onreset = () => {
    URL.revokeObjectURL(picture.src);
    form.remove();
    desk.noteChange();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const [list, typed] = [form.parentElement, field.value];
    send.disabled = discard.disabled = true;
    try {
      if (!(mpp() > 0)) throw new Error("The pixel size must be a number, such as 0.5.");
      if (file.size > desk.maxUploadBytes) throw new Error(`The file is over ${desk.maxUploadBytes / 1e6} MB.`);
      await upload(file, mpp());
      desk.lastMpp = typed;
      form.reset();
      const next = [...list.querySelectorAll("input")];
      for (const other of next.filter((one) => !one.value)) Object.assign(other, { value: typed }).oninput();
      next[0]?.focus();
    } catch (error) {
      problem.textContent = error.message;
      send.disabled = discard.disabled = false;
    }
  };
  return form;
}
