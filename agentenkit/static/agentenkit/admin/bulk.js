// Posts the next request of an action on many runs.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  // After Back, the operator decides whether to go on.
  if (performance.getEntriesByType("navigation")[0]?.type !== "back_forward") {
    document.querySelector("form[data-continue]").submit();
  }
});
