/* exported html, svg, section, setPressed, linkButton, scrollToElement, tinted, onResize */
'use strict';

// Strings only ever become text nodes, so a name from the target is never read as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else if (value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// An attribute that is a function listens to the event of its name. Empty children are left out.
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

// A card, which the header links to by its short name.
function section({ name, title = name, half = false }, ...children) {
  const id = name.toLowerCase().replace(/ /g, '-');
  return html('section', { id, class: half ? 'half' : null, 'data-name': name },
    html('h2', {}, title), children);
}

function setPressed(button, isPressed) {
  button.setAttribute('aria-pressed', isPressed);
}

function linkButton(click, text) {
  return html('button', { type: 'button', class: 'plain link', click }, text);
}

// The Tab key then goes on from there, as after a click on an anchor.
function scrollToElement(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.scrollIntoView();
  element.focus({ preventScroll: true });
}

// A style that gives an element one of the theme's colours.
function tinted(colour) {
  return `color: var(--${colour});`;
}

// Calls back once the element has a width, and whenever that changes.
function onResize(element, callback) {
  let width = 0;
  new ResizeObserver(() => {
    if (!element.clientWidth || element.clientWidth === width) return;
    width = element.clientWidth;
    callback();
  }).observe(element);
}
