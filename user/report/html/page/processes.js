/* exported processLabel, ProcessList */
/* global html, section, linkButton, Table, figureColumn, formatCount, formatSize */
'use strict';

// The processes of a profile, side by side. Each is one of the choices of a ProcessGroups.

const PROCESSES_AT_FIRST = 8;

// After an attach, the peak of RSS may be long past, and the totals know only the new blocks.
function processFigures({ attached }) {
  return attached
    ? [['RSS', 'rss_bytes'], ['Heap in use', 'heap_in_use_bytes'], ['New blocks at end', 'live_bytes']]
    : [['RSS at peak', 'peak_rss_bytes'], ['Heap at peak', 'peak_bytes'], ['Live at end', 'live_bytes']];
}

function processLabel(choice, trace) {
  const [rss, heap] = processFigures(trace).map(([, key]) => formatSize(choice[key]));
  const about = `${trace.attached ? '' : 'peak '}RSS ${rss}, heap ${heap}`;
  return `${choice.name} (${choice.pid}): ${choice.is_traced ? about : 'not traced'}`;
}

class ProcessList {
  constructor(choices, trace, choose) {
    this.buttons = new Map();
    const columns = [
      { title: 'Process', wide: true, key: ({ name }) => name, cell: each => this.nameCell(each, choose) },
      ...processFigures(trace).map(([title, key]) => figureColumn(title, each => each[key], formatSize)),
      ...choices.some(each => each.lost_bytes)
        ? [figureColumn('Lost', each => each.lost_bytes, formatSize)] : [],
      figureColumn('Allocations', each => each.allocations, formatCount),
    ];
    this.element = section({ name: 'Processes', title: `${formatCount(choices.length)} processes` },
      new Table(columns, choices, columns[1], { rowsAtFirst: PROCESSES_AT_FIRST }).element);
  }

  nameCell(choice, choose) {
    const button = linkButton(() => choose(choice), `${choice.name} (${choice.pid})`);
    button.setAttribute('aria-current', choice === this.current);
    this.buttons.set(choice, button);
    const badges = [choice.grows && 'grows', choice.crash, !choice.is_traced && 'not traced'];
    return [button, ' ', badges.map(text => text && html('span', { class: 'badge' }, text)),
      html('span', { class: 'muted' }, choice.ran_another && 'before its exec: ', choice.command)];
  }

  mark(current) {
    this.current = current;
    this.buttons.forEach((button, choice) => button.setAttribute('aria-current', choice === current));
  }
}
