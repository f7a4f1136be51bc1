// Shows a source's passage beside its number in an answer.

const GAP = 8;

export function showSource(link) {
  const listed = link.closest(".ak-answer").querySelector(`[id="${link.dataset.akSource}"]`);
  // A host's template may not list the sources.
  if (!listed) return void (link.target && open(link.href, "_blank", "noopener"));
  const popover = Object.assign(document.createElement("div"), { className: "ak-passage", popover: "auto", tabIndex: -1 });
  popover.setAttribute("role", "dialog");
  popover.setAttribute("aria-label", listed.firstElementChild.textContent);
  popover.append(...[listed.firstElementChild, listed.querySelector("blockquote")].filter(Boolean).map((each) => each.cloneNode(true)));
  // Inside the answer, so that it goes when the answer is redacted or another thread is opened.
  link.closest(".ak-answer").append(popover);

  const closed = new AbortController();
  const options = { capture: true, signal: closed.signal };
  const follow = () => (popover.isConnected ? place(popover, link.getBoundingClientRect()) : closed.abort());
  addEventListener("scroll", ({ target }) => target !== popover && follow(), options);
  addEventListener("resize", follow, options);
  popover.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    // Otherwise the chat's panel would close too.
    event.stopPropagation();
    popover.hidePopover();
    link.focus({ preventScroll: true });
  });
  popover.addEventListener("toggle", ({ newState }) => newState === "closed" && (closed.abort(), popover.remove()));
  popover.showPopover();
  follow();
  popover.focus({ preventScroll: true });
}

/** Below the link, or above it if it fits only there. */
function place(popover, link) {
  const { clientWidth, clientHeight } = document.documentElement;
  const { offsetWidth: width, offsetHeight: height } = popover;
  const top = link.bottom + height + 2 * GAP <= clientHeight ? link.bottom + GAP : link.top - height - GAP;
  popover.style.top = `${Math.max(top, GAP)}px`;
  popover.style.left = `${Math.max(Math.min(link.left - width / 2, clientWidth - width - GAP), GAP)}px`;
}
