/* exported SiteFigures, callLabel, stackList, siteColumn */
/* global html, histogramTable, formatCount, formatSize, formatSeconds, formatShare, formatterOf,
   estimated, fitName, sum, words */
'use strict';

// How sites are shown. Each of their figures is a column, and a site is a position in those.

const CALLERS_IN_LABEL = 5;
const CALLER_LETTERS = 36;

function callLabel(stacks, culprit) {
  const frames = stacks.framesOf(culprit);
  const [first, ...above] = frames.slice(0, frames.findIndex(({ name }) => name === 'main') + 1 || Infinity);
  const telling = above.filter((frame, i) =>
    frame.function && !frame.is_wrapper && frame.name !== frames[i].name);
  const own = above.filter(frame => !frame.is_wrapper);
  const all = [telling, own].find(each => each.length) || above;
  const callers = all.slice(0, CALLERS_IN_LABEL);
  if (words.showsRoot && all.length > CALLERS_IN_LABEL) {
    callers.splice(-2, 2, { name: '…' }, all[all.length - 1]);
  }
  return html('span', { class: 'code' }, html('b', {}, first.name), first.place && ` ${first.place}`,
    html('span', { class: 'muted' }, callers.map(frame => ` < ${fitName(frame.name, CALLER_LETTERS)}`)));
}

// Unlike navigator.clipboard, this also works in a page that is served over plain HTTP.
function copyButton(source) {
  const click = ({ target }) => {
    getSelection().selectAllChildren(source);
    target.textContent = document.execCommand('copy') ? 'Copied' : 'Press Ctrl+C to copy';
  };
  return html('button', { type: 'button', click }, 'Copy');
}

function stackList(stacks, stack, isComplete = true) {
  const item = frame => html('li', { class: frame.is_wrapper ? 'muted' : null },
    frame.function || frame.name, ' ',
    html('span', { class: 'muted', title: frame.file || frame.module },
      frame.place || (frame.function && frame.module && frame.module.split('/').pop()),
      frame.is_inlined && ' (inlined)'));
  const list = html('ol', { class: 'code' }, stacks.framesOf(stack).map(item));
  return html('div', { class: 'stack' }, html('h3', {}, words.stack, ' ', copyButton(list)), list,
    !isComplete && html('p', { class: 'muted' }, 'Its outer frames could not be read.'));
}

function siteColumn(stacks, sites, badge) {
  return {
    title: words.site, wide: true,
    key: site => stacks.frameOf(sites.culprit[site]).name,
    cell: site => {
      const text = badge(site);
      return [text && html('span', { class: 'badge' }, text), callLabel(stacks, sites.culprit[site])];
    },
  };
}

function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = (hash * 31 + text.charCodeAt(i)) % 9973;
  return hash;
}

// The sites of one process, for an Explorer. They have margins if they come from a sample.
class SiteFigures {
  constructor(stacks, sites) {
    Object.assign(this, { stacks, sites });
    // The modules with the most frames get the first hues, so that they differ the most.
    const counts = new Map();
    for (const { module } of stacks.frames) counts.set(module, (counts.get(module) || 0) + 1);
    this.modules = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
  }

  marked(format) {
    return this.sites.margin_percent ? estimated(format) : format;
  }

  has(metric) {
    return this.sites[metric.name].some(Boolean);
  }

  widths(metric) {
    return this.sites[metric.name];
  }

  weigh(metric) {
    this.metric = metric;
    this.whole = sum(this.widths(metric));
  }

  legend() {
    return null;
  }

  paint({ frame, parent }) {
    if (!parent || frame.is_wrapper) return { hue: 215, saturation: 14 };
    const hues = [28, 205, 140, 50, 350, 175, 85];
    const hue = hues[this.modules.indexOf(frame.module) % hues.length];
    return { hue: hue + hashOf(frame.name) % 17 - 8, saturation: 55 + hashOf(frame.name) % 23 };
  }

  describe({ weight }) {
    const amount = this.marked(formatterOf(this.metric))(weight);
    return `${amount}, ${formatShare(weight, this.whole)} of the ${this.metric.title}`;
  }

  leadingColumns() {
    const { sites } = this;
    const growth = site => sites.growth_bytes_per_minute[site];
    return [
      { title: '#', key: site => -sites.number[site], cell: site => String(sites.number[site]) },
      siteColumn(this.stacks, sites, site => growth(site) > 0 &&
        [`grows ${this.marked(formatSize)(growth(site))}/min`, sites.fate[site] && `, ${sites.fate[site]}`]),
    ];
  }

  metricColumn(metric) {
    const values = this.sites[metric.name];
    return { key: site => values[site], cell: site => this.marked(formatterOf(metric))(values[site]) };
  }

  margins(site, metrics) {
    const { sites } = this;
    const figure = ({ name }) => sites[name][site];
    const margin = ({ name }) => sites.margin_percent && sites.margin_percent[name][site];
    return metrics.filter(metric => figure(metric) && margin(metric)).map(metric =>
      html('p', {}, `~${formatterOf(metric)(figure(metric))} ±${margin(metric)}% `,
        html('span', { class: 'muted' }, metric.title)));
  }

  detail(site, metrics) {
    const { sites } = this;
    const histogram = (title, colour, pairs, format) => {
      const bins = pairs.flatMap((from, i) => (i % 2 ? [] : [{ from, count: pairs[i + 1] }]));
      return bins.length > 0 && [html('h3', {}, title), histogramTable([{ colour, bins }], format)];
    };
    const formatNs = ns => formatSeconds(ns / 1e9);
    const meanSize = Math.floor(sites.allocations[site] === null
      ? sites.live_bytes[site] / sites.live_blocks[site]
      : sites.allocated_bytes[site] / sites.allocations[site]);
    return html('div', {}, stackList(this.stacks, sites.stack[site], sites.stack_complete[site]),
      html('aside', {}, this.margins(site, metrics),
        html('p', {}, meanSize && `The average block is ${formatSize(meanSize)}. `,
          `${words.liveBlocks}: ${this.marked(formatCount)(sites.live_blocks[site])}.`,
          sites.lost_blocks[site] &&
            ` No pointer leads to ${this.marked(formatCount)(sites.lost_blocks[site])} of them.`,
          sites.oldest_live_seconds[site] &&
            ` The oldest has lived ${formatSeconds(sites.oldest_live_seconds[site])}.`,
          sites.pinned_bytes[site] &&
            ` They keep ${formatSize(sites.pinned_bytes[site])} of free heap resident.`),
        histogram('Sizes', 'blue', sites.sizes[site], formatSize),
        histogram('Lifetimes of freed blocks', 'green', sites.lifetimes_ns[site], formatNs)));
  }
}
