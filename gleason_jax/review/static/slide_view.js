// One slide of the worklist: its pixels and heatmap, the model's result, and the verdict's form.
import { byId, fileName, request } from "./requests.js";
import { VerdictForm } from "./verdict_form.js";
import { caseAddress } from "./worklist.js";

export class SlideView {
  viewer = new SlideViewer(byId("viewer"));
  form;
  #drafts;
  #wanted = null;
  #isExplained = false;

  constructor(drafts) {
    this.#drafts = drafts;
    this.form = new VerdictForm(this.viewer, drafts);
    this.viewer.addEventListener("tileerror", ({ detail }) => this.#explain(detail.url));
    byId("model-summary").onclick = ({ target }) => target.dataset.box && this.viewer.show(JSON.parse(target.dataset.box));
  }

  /** `nextKey` is the slide to fetch ahead. */
  async open(key, nextKey) {
    const wanted = (this.#wanted = {});
    this.form.open(null);
    byId("slide-view").ariaBusy = true;
    // Or the answer could hold the verdict from before the last change.
    if (this.#drafts.get(key)) await this.#drafts.sendAll();
    const slide = await request("GET", `slides/${key}`).catch((error) => ({ error }));
    if (this.#wanted !== wanted) return;
    this.#show(slide);
    if (!nextKey) return;
    const next = await request("GET", `slides/${nextKey}`).catch(() => null);
    if (next && this.#wanted === wanted) this.viewer.preload(forViewer(next));
  }

  close() {
    this.#wanted = null;
    this.form.open(null);
    this.viewer.open({});
    this.#describe({ slide: "", case: "", summary: "" });
    byId("side").hidden = true;
  }

  #show(slide) {
    this.#isExplained = false;
    byId("slide-view").ariaBusy = false;
    byId("side").hidden = Boolean(slide.error);
    this.#describe(slide.error ? { slide: "", case: "", summary: "" } : slide);
    this.viewer.open(slide.error ? { message: `The slide did not open. ${slide.error.message}` } : forViewer(slide));
    this.form.open(slide.error ? null : slide);
    byId("side").scrollTop = 0;
    this.viewer.focus();
  }

  #describe(slide) {
    Object.assign(byId("slide-name"), { textContent: fileName(slide.slide), title: slide.slide });
    Object.assign(byId("slide-case"), { textContent: `Case ${slide.case}`, href: caseAddress(slide), hidden: !slide.case });
    byId("slide-notice").textContent = slide.notice ?? "";
    // The server has escaped all that a user's files put into it.
    byId("model-summary").innerHTML = slide.summary;
  }

  /** A picture that fails to load does not say why. */
  async #explain(url) {
    if (this.#isExplained) return;
    this.#isExplained = true;
    const wanted = this.#wanted;
    const cause = await request("GET", url.replace("/api/", "")).then(() => "", (error) => error.message);
    if (this.#wanted !== wanted) return;
    this.viewer.say(cause);
    this.viewer.addEventListener("sharp", () => {
      if (this.#wanted !== wanted) return;
      this.#isExplained = false;
      this.viewer.say("");
    }, { once: true });
  }
}

function forViewer({ key, viewer, tiles, picture, problem }) {
  const url = (...place) => `/api/slides/${key}/tiles/${tiles.version}/${place.join("/")}`;
  const stored = picture && !tiles ? " This is the small picture that was stored with its grade." : "";
  return {
    ...viewer,
    picture: picture && `/api/slides/${key}/pictures/${picture}`,
    tiles: tiles && { ...tiles, url },
    message: problem ? problem + stored : viewer.mpp ? "" : "The pixel size is not known, so there is no scale bar.",
  };
}
