// Where the reader is. All of it is in the address, so that a link, Back and a reload show the same view.

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** `side`, `tab`, and what that tab shows. */
const here = () =>
  Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].map(([key, text]) => [key, parsed(text)]));

function addressOf(place) {
  const given = Object.entries(place).filter(([, value]) => value !== undefined && value !== null && value !== "");
  const written = (value) => (typeof value === "string" && parsed(value) === value ? value : JSON.stringify(value));
  return `#${new URLSearchParams(given.map(([key, value]) => [key, written(value)]))}`;
}

/** Whoever typed an address can have put anything in it. */
const wholeIn = (value, count) => (Number.isInteger(value) && value >= 0 && value < count ? value : undefined);
const keyIn = (value, object) => (typeof value === "string" && Object.hasOwn(object, value) ? value : undefined);

/** To another view, of the same side unless `place` names one. */
function go(place) {
  history.replaceState({ scrollY }, "");
  history.pushState(null, "", addressOf({ side: here().side, ...place }));
  dispatchEvent(new Event("popstate"));
}

/** A change within the view, which Back does not undo. */
function remember(changes) {
  history.replaceState(history.state, "", addressOf({ ...here(), ...changes }));
}

/** It can be copied, or opened in another tab, like any link. With `stays`, it keeps the rest of the view. */
function link(text, place) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(whole());
  }
  const whole = () => (place.stays ? { ...here(), ...place, stays: null } : { side: here().side, ...place });
  // The view around a link can change after it is made.
  const renew = (event) => (event.currentTarget.href = addressOf(whole()));
  return make("a", { href: addressOf(whole()), onclick, onpointerdown: renew, onfocus: renew }, text);
}
