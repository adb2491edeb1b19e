/* exported TimeChart */
/* global html, svg, toggleButton, tinted, onResize, formatSeconds */
'use strict';

const CHART_MARGIN = { left: 72, right: 24, top: 8, bottom: 20 };
const WIDEST_SOLID_GAP = 24;
const MINUTE_STEPS = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];

function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find(factor => factor * power >= least);
}

function timeStep(least) {
  return (least > 10 && MINUTE_STEPS.find(step => step >= least)) || decimalStep(least);
}

function ticks(step, first, last) {
  const start = Math.ceil(first / step);
  return Array.from({ length: Math.floor(last / step) - start + 1 }, (_, i) => (start + i) * step);
}

// Lines over time, with a legend that reads out the values under the pointer or the arrow keys.
// A series is { title, colour, values, filled }, and its values may be null between readings.
class TimeChart {
  constructor({ label, times, series, format, isBytes, height }) {
    Object.assign(this, { times, format, isBytes, height });
    this.series = series.filter(({ values }) => values.some(value => value !== null))
      .map(line => ({ ...line, shown: true, readout: html('b') }));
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
    const changed = shown => {
      line.shown = shown;
      this.draw();
    };
    return toggleButton({ class: 'plain' }, true, changed,
      html('span', { class: 'swatch', style: tinted(line.colour) }), `${line.title} `, line.readout);
  }

  draw() {
    const { left, right, top, bottom } = CHART_MARGIN;
    const width = this.element.clientWidth - left - right;
    const height = this.height - top - bottom;
    const first = this.times[0];
    const span = this.times[this.times.length - 1] - first || 1e-3;
    const lines = this.series.filter(line => line.shown);
    const highest = Math.max(4, ...lines.map(line => Math.max(...line.values)));
    const least = highest / Math.max(3, height / 28);
    const step = this.isBytes ? 2 ** Math.ceil(Math.log2(least)) : decimalStep(Math.max(1, least));

    this.x = time => left + width * (time - first) / span;
    this.y = value => top + height * (1 - value / highest);
    this.plot.replaceChildren(
      ...ticks(step, 0, highest).map(value => svg('g', { transform: `translate(0 ${this.y(value)})` },
        svg('line', { class: 'grid', x1: left, x2: left + width }),
        svg('text', { x: left - 8, y: 4, 'text-anchor': 'end' }, this.format(value)))),
      ...ticks(timeStep(span * 80 / width), first, first + span).map(time => svg('text', {
        x: this.x(time), y: this.height - 4, 'text-anchor': 'middle',
      }, formatSeconds(time))),
      ...lines.map(line => this.curve(line)).reverse(), this.cursor);
    this.select(this.times.length - 1);
  }

  // Across missed readings the line is only a guess, so where that shows it is dotted.
  curve({ values, colour, filled }) {
    const known = [...values.keys()].filter(i => values[i] !== null);
    const point = i => `${this.x(this.times[i])},${this.y(values[i])}`;
    const whole = `M${known.map(point).join('L')}`;
    const isNear = (from, to) =>
      to - from === 1 || this.x(this.times[to]) - this.x(this.times[from]) <= WIDEST_SOLID_GAP;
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
      const known = values.slice(0, index + 1).filter(value => value !== null);
      readout.textContent = known.length ? this.format(known.pop()) : '';
    }
  }
}
