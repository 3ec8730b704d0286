// The form for a reader's conclusion. It says "Saved" only while it holds exactly what the server has.
import { choices, showProblem } from "./elements.js";

const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// Feedback as the form's fields would hold it. A text area has no carriage returns.
function fieldsOf(feedback) {
  if (!feedback) return { agrees: "", diagnosis: "", comment: "" };
  return { agrees: feedback.agrees ? "Yes" : "No", diagnosis: feedback.diagnosis, comment: feedback.comment.replace(/\r\n?/g, "\n") };
}

export class Conclusion {
  #form;
  #byId;
  #onChange;
  #case = null;
  // The saved feedback that the reader's edits started from.
  #base = null;
  #isSaving = false;

  constructor(view, onChange) {
    this.#byId = (id) => view.byId(id);
    this.#form = view.byId("feedback");
    this.#onChange = onChange;
    this.#form.oninput = () => this.#showState();
    this.#byId("keep-mine").onclick = () => {
      this.#base = this.#case.feedback;
      this.#form.requestSubmit();
      this.#showState();
    };
    this.#byId("take-saved").onclick = () => {
      showProblem("");
      this.#fill(this.#case.feedback);
      this.#showState();
    };
  }

  get isEdited() {
    return Boolean(this.#case) && (this.#isSaving || !this.#holds(this.#base));
  }

  // The time of the saved feedback that a save may replace.
  get basedOn() {
    return this.#base?.saved ?? null;
  }

  show(one) {
    if (!this.#case) {
      this.#byId("agree-choices").replaceChildren(...choices("agrees", ["Yes", "No"]));
      this.#byId("final-choices").replaceChildren(...choices("diagnosis", one.classes));
    }
    if (!this.isEdited) this.#fill(one.feedback);
    else if (this.#holds(one.feedback)) this.#base = one.feedback;
    // An unsaved Yes or No was about the call that is now gone.
    else if (one.prediction?.call !== this.#case.prediction?.call) this.#choose("agrees", "");
    this.#case = one;
    this.#showState();
  }

  // `send` takes the answer, and a function to call with the case if the server accepts it.
  async save(send) {
    if (this.#isSaving) return;
    const fields = this.#fields();
    this.#isSaving = true;
    this.#showState();
    try {
      await send({ ...fields, agrees: fields.agrees === "Yes" }, ({ feedback }) => (this.#base = feedback));
    } finally {
      this.#isSaving = false;
      this.#showState();
    }
  }

  #fields() {
    const { agrees, diagnosis, comment } = this.#form.elements;
    return { agrees: agrees.value, diagnosis: diagnosis.value, comment: comment.value };
  }

  #holds(feedback) {
    return isSame(this.#fields(), fieldsOf(feedback));
  }

  #choose(name, value) {
    for (const choice of this.#form.elements[name]) choice.checked = choice.value === value;
  }

  #fill(feedback) {
    const { agrees, diagnosis, comment } = fieldsOf(feedback);
    this.#choose("agrees", agrees);
    this.#choose("diagnosis", diagnosis);
    this.#form.elements.comment.value = comment;
    this.#base = feedback;
  }

  #showState() {
    const { feedback } = this.#case;
    const isOvertaken = Boolean(feedback) && feedback.saved !== this.basedOn;
    this.#byId("overtaken").hidden = !isOvertaken;
    this.#byId("other-conclusion").textContent = isOvertaken
      ? `${feedback.diagnosis}; ${feedback.agrees ? "agrees" : "disagrees"} with the model. ${feedback.comment}` : "";
    this.#byId("save").disabled = this.#isSaving || isOvertaken;
    this.#byId("saved").textContent = this.#describeState(isOvertaken);
    this.#onChange();
  }

  #describeState(isOvertaken) {
    const { feedback, prediction } = this.#case;
    if (this.#isSaving) return "Saving…";
    if (this.isEdited || isOvertaken) return "Not saved yet.";
    if (!feedback) return "";
    const remark = isSame(feedback.prediction, prediction) ? "" : ", before the patches changed";
    return `Saved ${new Date(1000 * feedback.saved).toLocaleString()}${remark}.`;
  }
}
