// Makes a double click, or a second Enter, act once.
"use strict";

{
  // If the next page has not come by then, the operator may have stopped it, and can send the form again.
  const WAIT_MS = 10_000;
  let sentAt = -Infinity;

  // The second click may land on the next page, where "Unlock" has taken the place of "Lock". It still counts as second.
  addEventListener(
    "click",
    (event) => {
      if (event.detail > 1 && event.target.closest("#content :is(a[href], button, [type=submit])")) event.preventDefault();
    },
    { capture: true },
  );

  addEventListener("submit", (event) => {
    if (event.defaultPrevented || event.target.getAttribute("method")?.toLowerCase() !== "post") return;
    if (event.timeStamp - sentAt < WAIT_MS) event.preventDefault();
    else sentAt = event.timeStamp;
  });

  addEventListener("pageshow", () => (sentAt = -Infinity));
}
