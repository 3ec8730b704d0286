"use strict";
/** Hands the state in this page's address on to the report's other pages. */
function passStateOn() {
  for (const link of document.querySelectorAll("a[data-keeps-state]")) link.hash = location.hash;
}
passStateOn();
