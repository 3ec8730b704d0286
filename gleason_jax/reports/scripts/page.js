// Small parts of any page. Text is only ever put in as text.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const words = (name) => name.replaceAll("_", " ");

function badge(name) {
  const made = element("span", { className: "grade" }, words(name));
  made.dataset.grade = name;
  return made;
}

/** A probability in whole percents, which never reads as certainty. */
const probability = (percent) => (percent < 1 ? "<1%" : percent > 99 ? ">99%" : `${percent}%`);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
