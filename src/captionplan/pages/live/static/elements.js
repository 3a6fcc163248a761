// Making elements. Strings become text nodes, so no name or caption is ever read as markup.

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const colour = place => `c${place % 6}`;

export function chip(children, name, remove) {
  const button = make("button", {type: "button", onclick: remove}, "×");
  button.setAttribute("aria-label", `Remove ${name}`);
  return make("li", {}, ...children, button);
}

export function box(step, place, steps) {
  const [left, top, right, bottom] = step.box.map(edge => 100 * edge), label = make("span", {}, step.label);
  const element = make("div", {className: `box ${colour(place)}`}, label);
  Object.assign(element.style, {left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%`});
  const isNear = other => other.box && Math.abs(other.box[0] - step.box[0]) < .2 && Math.abs(other.box[1] - step.box[1]) < .06;
  label.style.top = `${1.5 * steps.slice(0, place).filter(isNear).length}em`;
  return element;
}

export function branch(node) {
  if (!("connector" in node)) return make("li", {}, node.text);
  const sides = [node.left, node.right].filter(Boolean);
  return make("li", {}, node.left ? "_ " : "", make("i", {}, node.connector), node.right ? " _ " : " ",
    make("small", {}, node.probability.toFixed(2)), make("ul", {}, ...sides.map(branch)));
}
