"use strict";
// The list's state lives in the address and goes along with each link, so that every way back finds the same rows.
const withState = (page) => page && page + location.hash;
const list = new SlideList(document.getElementById("list"), JSON.parse(document.getElementById("data").textContent), {
  query: location.hash.slice(1),
  onChange: (query) => history.replaceState(null, "", `#${query}`),
  link: (slide) => withState(slide.page),
  caseLink: (slide) => withState(slide.case_page),
});
window.onhashchange = () => (list.query = location.hash.slice(1));
