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

// `choose` gets a point, and for a box its other corner too, as fractions of the photo.
export function pointable(frame, choose) {
  const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}, LEAST_SIDE = .03;
  const cross = frame.querySelector(".cross"), band = frame.querySelector(".band");
  const inside = share => Math.min(Math.max(share, 0), 1), percent = share => `${100 * share}%`;
  let at = [.5, .5], from = null;

  const isBox = () => from !== null && at.every((share, axis) => Math.abs(share - from[axis]) > LEAST_SIDE);
  function moveTo(place) {
    at = place.map(inside);
    Object.assign(cross.style, {left: percent(at[0]), top: percent(at[1])});
    band.hidden = !isBox();
    if (band.hidden) return;
    const [[left, width], [top, height]] = at.map((share, axis) => [Math.min(share, from[axis]), Math.abs(share - from[axis])].map(percent));
    Object.assign(band.style, {left, top, width, height});
  }
  function finish(isChosen) {
    if (isChosen) choose(at, isBox() ? from : null);
    from = null;
    band.hidden = true;
  }
  function follow({clientX, clientY}) {
    const {left, top, width, height} = frame.getBoundingClientRect();
    moveTo([(clientX - left) / width, (clientY - top) / height]);
  }

  frame.addEventListener("pointerdown", event => {
    if (event.button) return;
    frame.setPointerCapture(event.pointerId);
    follow(event);
    from = at;
  });
  frame.addEventListener("pointermove", event => frame.hasPointerCapture(event.pointerId) && follow(event));
  frame.addEventListener("pointerup", () => finish(from !== null));
  frame.addEventListener("pointercancel", () => finish(false));
  frame.addEventListener("keydown", event => {
    if (event.key === " " && from === null) from = at;
    else if (["Enter", " ", "Escape"].includes(event.key)) finish(event.key !== "Escape");
    else if (event.key in ARROWS) moveTo(at.map((share, axis) => share + ARROWS[event.key][axis] / 10));
    else return;
    event.preventDefault();
  });
}
