/* exported findingList, overviewSection, notesSection, memorySections, listSections, scanSections */
/* global html, section, linkButton, timelineSection, rssSection, listSection, figureColumn, textColumn,
   footprintSection, limitSection, footprintLists,
   histogramTable, callLabel, stackList, formatCount, formatSize, formatSeconds, estimated, words */
'use strict';

// The sections about one process, but for its sites. Those with nothing to say are left out.

// Findings put commands between backquotes.
function withCommands(text) {
  return text.split('`').map((part, i) => (i % 2 ? html('code', { class: 'code' }, part) : part));
}

function findingList(findings, reveal) {
  return html('ul', { class: 'findings' }, findings.map(({ kind, role, text, site, metric }) => {
    const [, opening, rest] = text.match(/^(.*?(?:\. |$))(.*)$/s);
    return html('li', { class: kind, 'data-role': role }, role === 'next' && html('b', {}, 'Next: '),
      html('span', { class: 'opening' }, withCommands(opening)), withCommands(rest), ' ',
      site && linkButton(() => reveal(site, metric), `Show #${site}`));
  }));
}

// The findings on the whole trace and on the process, in the order of the roles.
function findingsAs(roles, process, trace) {
  const all = [...trace.findings, ...process.findings];
  return roles.flatMap(wanted => all.filter(({ role }) => role === wanted));
}

function notesSection(process, trace) {
  const notes = findingsAs(['note'], process, trace);
  return notes.length && section({ name: 'Notes' }, findingList(notes));
}

function overviewSection(process, trace, reveal) {
  const { totals, memory, scan } = process;
  const [size, count] = [formatSize, formatCount]
    .map(format => (trace.totals_estimated ? estimated(format) : format));
  const tile = (title, value, format) =>
    value !== null && html('div', {}, html('dt', {}, title), html('dd', {}, format(value)));
  return html('section', { id: 'findings', 'data-name': 'Findings' }, html('h1', {}, process.headline),
    findingList(findingsAs(['verdict', 'next', 'trust'], process, trace), reveal),
    html('dl', { class: 'tiles' },
      tile(trace.attached ? 'New blocks at peak' : 'Heap at peak', totals.peak_bytes, size),
      tile(trace.attached && !trace.is_scan ? 'New blocks at end' : words.live, totals.live_bytes, size),
      tile('Blocks', trace.is_scan ? scan.blocks : null, count),
      tile('Lost', totals.lost_bytes, size),
      tile('Unsure', (scan && scan.unsure_bytes) || null, size),
      tile('RSS at peak', memory.peak_rss_bytes, formatSize),
      tile('Allocated', totals.allocated_bytes, size),
      tile('Allocations', totals.allocations, count),
      tile('Frees', totals.frees, count),
      tile('Failed', totals.failed || null, formatCount)),
    findingList(findingsAs(['detail', 'memory'], process, trace), reveal));
}

function sizesSection({ histograms }) {
  return histograms.allocation.length && section({ name: 'Sizes', title: 'Block sizes', half: true },
    histogramTable([
      { title: 'Allocated', colour: 'blue', bins: histograms.allocation },
      { title: 'Freed', colour: 'green', bins: histograms.free },
    ], formatSize));
}

function memorySections(process, trace) {
  return [timelineSection(process, trace), rssSection(process, trace), footprintSection(process),
    limitSection(process), sizesSection(process)];
}

function scanSections({ holders, kinds, sizes }) {
  const columns = title => [textColumn(title, group => group.name),
    figureColumn('In use', group => group.bytes, formatSize),
    figureColumn('Blocks', group => group.blocks, formatCount)];
  return [
    listSection('Holders', holders, columns('Holder')),
    listSection('Kinds', kinds, [...columns('Kind'),
      figureColumn('Lost', kind => kind.lost_bytes, formatSize),
      figureColumn('Lost blocks', kind => kind.lost_blocks, formatCount)]),
    sizes.length && section({ name: 'Sizes', title: 'Blocks by size' },
      histogramTable([{ colour: 'blue', bins: sizes }], formatSize)),
  ];
}

function listSections(process, stacks) {
  const call = {
    title: 'Site', wide: true, key: item => item.culprit, cell: item => callLabel(stacks, item.culprit),
  };
  const stackOf = item => html('div', {}, stackList(stacks, item.stack));
  return [
    ...footprintLists(process),
    listSection('Direct mappings', process.map_sites, [call,
      figureColumn('Live at end', site => site.live_bytes, formatSize),
      figureColumn('Mapped', site => site.mapped_bytes, formatSize),
      figureColumn('Calls', site => site.calls, formatCount)], stackOf),
    listSection('Lock waits', process.wait_sites, [call,
      figureColumn('Waited', site => site.wait_seconds, formatSeconds),
      figureColumn('Waits', site => site.waits, formatCount),
      figureColumn('Thread', site => site.tid, String)], stackOf),
    listSection('Regions', process.regions, [textColumn('Region', region => region.name),
      figureColumn('Allocated', region => region.allocated_bytes.sum, formatSize),
      figureColumn('Allocations', region => region.allocations.sum, formatCount),
      figureColumn('Highest peak', region => region.peak_bytes.max, formatSize),
      figureColumn('Passes', region => region.passes, formatCount)]),
    listSection('Threads', process.threads.length > 1 ? process.threads : [], [
      textColumn('Thread', thread => (thread.tid ? `${thread.name} (${thread.tid})` : 'all others')),
      figureColumn('Allocations', thread => thread.allocations, formatCount),
      figureColumn('Allocated', thread => thread.allocated_bytes, formatSize),
      figureColumn('Frees', thread => thread.frees, formatCount),
      figureColumn('Freed', thread => thread.freed_bytes, formatSize)]),
  ];
}
