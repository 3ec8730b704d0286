// Building the page's parts. Text is only ever added as text.
export const byId = (id) => document.getElementById(id);
export const percent = (p) => (p > 0.995 ? ">99%" : p < 0.005 ? "<1%" : `${Math.round(100 * p)}%`);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function button(label, onclick) {
  return element("button", { type: "button", onclick }, label);
}

// Like `replaceChildren`, but a child that stays is not moved, and so keeps the focus.
export function keepInOrder(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, place) => parent.children[place] === child || parent.insertBefore(child, parent.children[place] ?? null));
}

// A fresh copy of a blank part of the page. It takes the blank's place, and leaves with all that was put into it.
export class Part {
  constructor(blank) {
    this.root = blank.cloneNode(true);
  }

  byId(id) {
    return this.root.querySelector(`#${id}`);
  }
}

export function showProblem(message) {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}

// Makes an event handler that shows the action's error at the top of the page, if it is still wanted by then.
// A button or a form does nothing while its last action is under way.
export function reporting(action, isWanted = () => true) {
  let isBusy = false;
  return async (event) => {
    event?.preventDefault();
    if (isBusy) return;
    isBusy = ["click", "submit"].includes(event?.type);
    showProblem("");
    try {
      await action(event);
    } catch (error) {
      if (isWanted()) showProblem(error.message);
    } finally {
      isBusy = false;
    }
  };
}

export function choices(name, values) {
  return values.map((value) => element("label", {},
    element("input", { type: "radio", name, value, required: true }), ` ${value}`));
}

export function bars(probabilities) {
  return Object.entries(probabilities).flatMap(([name, p]) => {
    const fill = element("i");
    fill.style.width = `${100 * p}%`;
    return [element("span", {}, name), element("span", { className: "bar" }, fill), element("span", { className: "number" }, percent(p))];
  });
}
