// Builds and updates elements. A string is always a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {string} namespace */
function builder(namespace) {
  /** @param {string} tag @param {Record<string, string | number>} attributes @param {...Child} children */
  return (tag, attributes, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    for (const child of children) if (child) element.append(child);
    return element;
  };
}

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Changes only what differs, so that focus and selected text outlast a refresh.
 * @param {Element} parent @param {Node[]} children
 */
export function show(parent, children) {
  for (const [index, wanted] of children.entries()) {
    const shown = parent.childNodes[index];
    if (!shown) {
      parent.append(wanted);
    } else if (shown instanceof Element && wanted instanceof Element && shown.tagName === wanted.tagName) {
      for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
      for (const { name, value } of wanted.attributes)
        if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
      show(shown, [...wanted.childNodes]);
    } else if (!shown.isEqualNode(wanted)) {
      shown.replaceWith(wanted);
    }
  }
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}
