/* exported TimeChart */
/* global html, svg, setPressed, tinted, onResize, formatSeconds */
'use strict';

const CHART_MARGIN = { left: 72, right: 24, top: 20, bottom: 20 };
const LABEL_HEIGHT = 16;
const WIDEST_SOLID_GAP = 24;
const MINUTE_STEPS = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];

function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find(factor => factor * power >= least);
}

function timeStep(least) {
  return (least > 10 && MINUTE_STEPS.find(step => step >= least)) || decimalStep(least);
}

function ticks(step, last) {
  return Array.from({ length: Math.floor(last / step) + 1 }, (_, i) => i * step);
}

// The titles of the lines that the reader has hidden, which stay hidden for the next process.
const hiddenLines = new Set();

// Lines over time, with a legend that reads out the values under the pointer or the arrow keys.
// A series is { title, colour, values, filled, peak }. A value is null for a reading that was missed,
// and undefined where none was due. A peak is { value, time }, with no time if that is not known.
class TimeChart {
  constructor({ label, times, series, format, isBytes, height }) {
    Object.assign(this, { times, format, isBytes, height });
    this.series = series.filter(({ values }) => values.some(Number.isFinite))
      .map(line => ({ ...line, readout: html('b') }));
    this.clock = html('span', { class: 'muted' });
    this.cursor = svg('line', { class: 'cursor', y1: 0, y2: height - CHART_MARGIN.bottom });
    this.plot = svg('svg', {
      class: 'chart', height, tabindex: 0, role: 'img', 'aria-label': label,
      pointermove: event => this.pointAt(event.clientX - this.plot.getBoundingClientRect().left),
      keydown: event => this.handleKey(event),
    });
    this.element = html('div', {},
      html('div', { class: 'legend' }, this.series.map(line => this.legendEntry(line)), this.clock),
      this.plot);
    onResize(this.element, () => this.draw());
  }

  legendEntry(line) {
    const click = () => {
      if (!hiddenLines.delete(line.title)) hiddenLines.add(line.title);
      this.draw();
    };
    line.button = html('button', { type: 'button', class: 'plain', click },
      html('span', { class: 'swatch', style: tinted(line.colour) }), `${line.title} `, line.readout);
    return line.button;
  }

  draw() {
    const { left, right, top, bottom } = CHART_MARGIN;
    const width = this.element.clientWidth - left - right;
    const height = this.height - top - bottom;
    const span = this.times[this.times.length - 1] || 1e-3;
    const lines = this.series.filter(line => !hiddenLines.has(line.title));
    const peaks = lines.filter(({ peak }) => peak && peak.value);
    const highest = Math.max(4, ...peaks.map(({ peak }) => peak.value),
      ...lines.map(({ values }) => Math.max(...values.filter(Number.isFinite))));
    const least = highest / Math.max(3, height / 28);
    const step = this.isBytes ? 2 ** Math.ceil(Math.log2(least)) : decimalStep(Math.max(1, least));

    for (const line of this.series) setPressed(line.button, lines.includes(line));
    this.x = time => left + width * time / span;
    this.y = value => top + height * (1 - value / highest);
    this.plot.replaceChildren(
      ...ticks(step, highest).map(value => svg('g', { transform: `translate(0 ${this.y(value)})` },
        svg('line', { class: 'grid', x1: left, x2: left + width }),
        svg('text', { x: left - 8, y: 4, 'text-anchor': 'end' }, this.format(value)))),
      ...ticks(timeStep(span * 80 / width), span).map(time => svg('text', {
        x: this.x(time), y: this.height - 4, 'text-anchor': 'middle',
      }, formatSeconds(time))),
      ...lines.map(line => this.curve(line)).reverse(), this.cursor,
      ...peaks.map(line => this.peakMark(line, left, width)));
    this.select(this.times.length - 1);
  }

  // A dot where the time is known, and otherwise a line across. Labels point away from the nearer edge.
  peakMark({ title, colour, peak: { value, time } }, left, width) {
    const isTimed = time !== undefined;
    const [x, y] = [isTimed ? this.x(time) : left, this.y(value)];
    // A label below its dot cannot run into that of a line just above.
    const isCrowded = isTimed && y < CHART_MARGIN.top + LABEL_HEIGHT;
    return svg('g', { class: 'peak', style: tinted(colour) },
      isTimed ? svg('circle', { cx: x, cy: y, r: 3.5 })
        : svg('line', { x1: left, x2: left + width, y1: y, y2: y }),
      svg('text', {
        x, y: isCrowded ? y + LABEL_HEIGHT : y - 6,
        'text-anchor': ['start', 'middle', 'middle', 'end'][Math.min(3, Math.floor(4 * (x - left) / width))],
      }, `${title} peak ${this.format(value)}`));
  }

  // Across missed readings the line is only a guess, so where that shows it is dotted.
  curve({ values, colour, filled }) {
    const known = [...values.keys()].filter(i => Number.isFinite(values[i]));
    const point = i => `${this.x(this.times[i])},${this.y(values[i])}`;
    const whole = `M${known.map(point).join('L')}`;
    const isNear = (from, to) => !values.slice(from, to).includes(null) ||
      this.x(this.times[to]) - this.x(this.times[from]) <= WIDEST_SOLID_GAP;
    const solid = known.map((i, n) =>
      `${n && isNear(known[n - 1], i) ? '' : `M${point(i)}`}L${point(i)}`).join('');
    return svg('g', { style: tinted(colour) },
      filled && svg('path', { class: 'area', d: `${whole}V${this.y(0)}H${this.x(this.times[known[0]])}Z` }),
      solid.lastIndexOf('M') > 0 && svg('path', { class: 'line sparse', d: whole }),
      svg('path', { class: 'line', d: solid }));
  }

  pointAt(x) {
    const distances = this.times.map(time => Math.abs(this.x(time) - x));
    this.select(distances.indexOf(Math.min(...distances)));
  }

  handleKey(event) {
    const stride = Math.ceil(this.times.length / 100);
    const move = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    this.select(Math.max(0, Math.min(this.times.length - 1, this.selected + move)));
  }

  select(index) {
    this.selected = index;
    this.cursor.setAttribute('transform', `translate(${this.x(this.times[index])})`);
    this.clock.textContent = `at ${formatSeconds(this.times[index])}`;
    for (const { values, readout } of this.series) {
      const known = values.slice(0, index + 1).filter(Number.isFinite);
      readout.textContent = known.length ? this.format(known.pop()) : '';
    }
  }
}
