/* exported ProcessGroups */
/* global DecompressionStream */
'use strict';

// Processes come in groups, whose sites share their columns. All groups but the first are packed,
// as the base64 of a zlib stream, and are read only when one of their processes is chosen.

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), letter => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('deflate'))).json();
}

function sliceColumns(columns, start, end) {
  return Object.fromEntries(Object.entries(columns).map(([name, column]) =>
    [name, Array.isArray(column) ? column.slice(start, end) : sliceColumns(column, start, end)]));
}

function processesOf({ processes, sites: { number_step: steps, ...columns } }) {
  let number = 0;
  columns.number = steps.map(step => (number += step));
  let end = 0;
  return processes.map(process =>
    ({ ...process, sites: sliceColumns(columns, end, end += process.site_count) }));
}

// The choices are those of the header, in order. Each gives its group, its position in that, and its
// key in the view: the pid, with a count after it where a process ran several programs.
class ProcessGroups {
  constructor(groups) {
    const counts = new Map();
    this.choices = groups.flatMap(group => group.choices.map((choice, position) => {
      const count = (counts.get(choice.pid) || 0) + 1;
      counts.set(choice.pid, count);
      return { ...choice, group, position, key: count > 1 ? `${choice.pid}.${count}` : String(choice.pid) };
    }));
  }

  // The first, if there is no such key.
  find(key) {
    return this.choices.find(choice => choice.key === key) || this.choices[0];
  }

  // Calls back at once if the process is not packed.
  open({ group, position }, use, fail) {
    const pick = figures => use(processesOf(figures)[position]);
    if (group.packed) unpack(group.packed).then(pick, fail);
    else pick(group.figures);
  }
}
