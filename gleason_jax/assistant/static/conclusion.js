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
  #view;
  #onChange;
  #case = null;
  // The saved feedback that the reader's edits started from.
  #base = null;
  #isSaving = false;

  constructor(view, onChange) {
    this.#view = view;
    this.#form = view.byId("feedback");
    this.#onChange = onChange;
    this.#form.oninput = ({ target }) => {
      if (target.name === "agrees") this.#followAgreement();
      else this.#followDiagnosis();
      this.#showState();
    };
    this.#view.byId("keep-mine").onclick = () => {
      this.#base = this.#case.feedback;
      this.#form.requestSubmit();
      this.#showState();
    };
    this.#view.byId("take-saved").onclick = () => {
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
      this.#view.byId("agree-choices").replaceChildren(...choices("agrees", ["Yes", "No"]));
      this.#view.byId("final-choices").replaceChildren(...choices("diagnosis", one.classes));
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
    this.#followDiagnosis();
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

  // To agree is to give the model's call as the diagnosis, so each of the two answers sets the other.
  #followDiagnosis() {
    const [{ diagnosis }, call] = [this.#fields(), this.#case.prediction?.call];
    if (diagnosis && call) this.#choose("agrees", diagnosis === call ? "Yes" : "No");
  }

  #followAgreement() {
    const [{ agrees, diagnosis }, call] = [this.#fields(), this.#case.prediction.call];
    if (agrees === "Yes") this.#choose("diagnosis", call);
    else if (diagnosis === call) this.#choose("diagnosis", "");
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
    const { feedback, prediction, first_diagnosis: first } = this.#case;
    this.#view.byId("conclusion").hidden = !(prediction || feedback || first || this.isEdited);
    for (const group of this.#form.querySelectorAll("fieldset")) group.disabled = !prediction;
    this.#form.elements.comment.readOnly = !prediction;
    this.#view.byId("obstacle").textContent = this.#view.obstacle;
    const isOvertaken = Boolean(feedback) && feedback.saved !== this.basedOn;
    this.#view.byId("overtaken").hidden = !isOvertaken;
    this.#view.byId("other-conclusion").textContent = isOvertaken
      ? `${feedback.diagnosis}; ${feedback.agrees ? "agrees" : "disagrees"} with the model. ${feedback.comment}` : "";
    this.#view.byId("save").disabled = this.#isSaving || isOvertaken || Boolean(this.#view.obstacle);
    this.#view.byId("saved").textContent = this.#describeState(isOvertaken);
    this.#onChange();
  }

  #describeState(isOvertaken) {
    const { feedback, prediction } = this.#case;
    if (this.#isSaving) return "Saving…";
    if (this.isEdited || isOvertaken) return "Not saved yet.";
    if (!feedback) return "";
    const remark = isSame(feedback.prediction, prediction) ? "" : `, before the patches changed. The model's call was ${feedback.prediction.call} then`;
    return `Saved ${new Date(1000 * feedback.saved).toLocaleString()}${remark}.`;
  }
}
