// Reordering a list, and pointing at a photo, by mouse, touch or keyboard.

export function reorderable(list, move, remove) {
  const placeOf = item => [...list.children].indexOf(item);

  list.addEventListener("keydown", event => {
    const place = placeOf(event.target), shift = {ArrowLeft: -1, ArrowRight: 1}[event.key];
    if (place < 0 || !(shift || ["Delete", "Backspace"].includes(event.key))) return;
    event.preventDefault();
    if (!shift) remove(place);
    else if (list.children[place + shift]) move(place, place + shift);
  });

  list.addEventListener("pointerdown", start => {
    const item = start.target.closest("li");
    if (!item || start.button || start.target.closest("button")) return;
    const items = [...list.children], boxes = items.map(each => each.getBoundingClientRect());
    const nearest = ({clientX: x, clientY: y}) => {
      const gaps = boxes.map(own => Math.hypot(Math.max(own.left - x, 0, x - own.right), Math.max(own.top - y, 0, y - own.bottom)));
      return gaps.indexOf(Math.min(...gaps));
    };
    item.setPointerCapture(start.pointerId);
    item.onpointermove = event => {
      item.classList.add("dragged");
      item.style.translate = `${event.clientX - start.clientX}px ${event.clientY - start.clientY}px`;
      items.forEach((each, place) => each.classList.toggle("target", each !== item && place === nearest(event)));
    };
    item.onpointerup = item.onpointercancel = event => {
      item.onpointermove = item.onpointerup = item.onpointercancel = null;
      item.style.translate = "";
      for (const each of items) each.classList.remove("dragged", "target");
      if (event.type === "pointerup" && items[nearest(event)] !== item) move(items.indexOf(item), nearest(event));
    };
  });
}

export function pointable(frame, cross, choose) {
  const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
  const inside = share => Math.min(Math.max(share, 0), 1);
  let x = .5, y = .5;

  frame.addEventListener("click", event => {
    const {left, top, width, height} = frame.getBoundingClientRect();
    choose(inside((event.clientX - left) / width), inside((event.clientY - top) / height));
  });
  frame.addEventListener("keydown", event => {
    if (["Enter", " "].includes(event.key)) choose(x, y);
    else if (event.key in ARROWS) [x, y] = [x, y].map((share, axis) => inside(share + ARROWS[event.key][axis] / 10));
    else return;
    event.preventDefault();
    Object.assign(cross.style, {left: `${100 * x}%`, top: `${100 * y}%`});
  });
}
