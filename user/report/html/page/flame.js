/* exported FlameGraph */
/* global html, onResize, fitName */
'use strict';

const ROW_HEIGHT = 19;
const ROWS_AHEAD = 6;
const NARROWEST_BOX = 1;
const NARROWEST_LABEL = 28;

// Draws boxes from the top down. The canvas covers only the rows in view, however deep the stacks.
// Its owner has paint(box), giving { hue, saturation }, describe(box) and zoomTo(box).
class FlameGraph {
  constructor(owner) {
    this.owner = owner;
    this.canvas = html('canvas', {
      pointermove: event => this.select(this.boxAt(event)),
      pointerleave: () => this.select(null),
      click: event => owner.zoomTo(this.boxAt(event) || this.top),
    });
    this.extent = html('div', {}, this.canvas);
    this.viewport = html('div', {
      class: 'flame', tabindex: 0, role: 'application', 'aria-label': 'Flame graph',
      scroll: () => this.draw(),
      keydown: event => this.handleKey(event),
    }, this.extent);
    this.status = html('div', { class: 'status', 'aria-live': 'polite' });
    this.overflow = html('p', { class: 'muted' });
    this.element = html('div', { class: 'graph' }, this.status, this.viewport, this.overflow);
    onResize(this.viewport, () => this.layOut());
  }

  // Gives the box the whole width.
  show(top) {
    this.top = top;
    this.layOut();
    this.scrollTo(top);
    this.select(null);
  }

  layOut() {
    const width = this.viewport.clientWidth;
    if (!width || !this.top) return;
    const scale = width / this.top.weight;
    this.rows = this.top.path().map(box => [{ box, x: 0, width }]);
    for (;;) {
      const row = [];
      for (const parent of this.rows[this.rows.length - 1]) {
        let { x } = parent;
        for (const box of parent.box.children) {
          if (box.weight * scale < NARROWEST_BOX) break;
          row.push({ box, x, width: box.weight * scale });
          x += box.weight * scale;
        }
      }
      if (!row.length) break;
      this.rows.push(row);
    }
    this.extent.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  draw() {
    if (!this.rows) return;
    const { clientWidth, clientHeight, scrollTop } = this.viewport;
    const theme = getComputedStyle(this.viewport);
    const lightness = Number(theme.getPropertyValue('--flame-lightness'));
    const context = this.canvas.getContext('2d');

    this.canvas.width = clientWidth * devicePixelRatio;
    this.canvas.height = clientHeight * devicePixelRatio;
    this.canvas.style.height = `${clientHeight}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `12px ${theme.getPropertyValue('--mono')}`;
    const pen = { context, lightness, ink: theme.color, letter: context.measureText('m').width };
    this.rows.forEach((row, depth) => {
      const y = depth * ROW_HEIGHT - scrollTop;
      if (y > -ROW_HEIGHT && y < clientHeight) row.forEach(place => this.drawBox(pen, place, y));
    });
    const below = this.rows.length - Math.round((scrollTop + clientHeight) / ROW_HEIGHT);
    this.overflow.hidden = this.rows.length * ROW_HEIGHT <= clientHeight;
    this.overflow.textContent = `The graph scrolls: ${below} of its ${this.rows.length} rows are below.`;
  }

  drawBox({ context, lightness, ink, letter }, { box, x, width }, y) {
    const { hue, saturation } = this.owner.paint(box);
    context.globalAlpha = box.depth < this.top.depth ? 0.55 : 1;
    context.fillStyle = `hsl(${hue}, ${saturation}%, ${lightness}%)`;
    context.fillRect(x, y, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
    context.fillStyle = context.strokeStyle = ink;
    if (box === this.selected) context.strokeRect(x + 0.5, y + 0.5, width - 2, ROW_HEIGHT - 2);
    if (width < NARROWEST_LABEL) return;
    context.fillText(fitName(box.frame.name, Math.floor((width - 8) / letter)), x + 4, y + 13);
  }

  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.viewport.scrollTop) / ROW_HEIGHT)] || [];
    const place = row.find(({ x, width }) => offsetX >= x && offsetX < x + width);
    return place ? place.box : null;
  }

  select(box) {
    if (box && box === this.selected) return;
    this.selected = box;
    this.status.replaceChildren(...this.owner.describe(box || this.top));
    this.draw();
  }

  handleKey(event) {
    const box = this.selected || this.top;
    const siblings = box.depth > this.top.depth ? box.parent.children : [box];
    const position = siblings.indexOf(box);
    const action = {
      ArrowUp: () => this.moveTo(box.parent),
      ArrowDown: () => this.moveTo(this.top.path()[box.depth + 1] || box.children[0]),
      ArrowLeft: () => this.moveTo(siblings[position - 1]),
      ArrowRight: () => this.moveTo(siblings[position + 1]),
      Enter: () => this.owner.zoomTo(box),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  scrollTo(box) {
    const y = box.depth * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.viewport;
    this.viewport.scrollTop = Math.min(y, Math.max(scrollTop, y + ROWS_AHEAD * ROW_HEIGHT - clientHeight));
  }

  moveTo(box) {
    if (!box) return;
    this.scrollTo(box);
    this.select(box);
  }
}
