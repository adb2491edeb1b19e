/* exported List, listSection, searchResults */
/* global html, section, Table, linkButton, scrollToElement, formatCount */
'use strict';

const RESULTS_AT_SEARCH_BOX = 3;

// A section that is one table, which the search filters. Its first column names an item, and its
// second has the figure that matters most. An item with a stack is found by that, others by name.
class List {
  constructor(name, items, columns, detail) {
    Object.assign(this, { items, figureColumn: columns[1] });
    this.table = new Table(columns, items, this.figureColumn, { detail });
    this.scope = html('p', { class: 'muted' });
    this.element = section({ name }, this.scope, this.table.element);
  }

  // Takes a Search, or null for all items.
  filter(search) {
    const matches = item =>
      (item.stack ? search.stacks[item.stack] : search.occursIn(this.table.columns[0].key(item)));
    this.table.show(search ? this.items.filter(matches) : this.items);
    this.scope.textContent = search
      ? `${formatCount(this.table.items.length)} of ${formatCount(this.items.length)} match "${search.text}"`
      : '';
  }
}

function listSection(name, items, columns, detail = null) {
  return items.length ? new List(name, items, columns, detail) : null;
}

// The first rows of a filtered table, for the reader who is still at the search box.
function searchResults({ element, table, figureColumn }) {
  const { items, columns } = table;
  const nameColumn = columns.find(column => column.wide);
  return items.length && html('div', { class: 'results' },
    linkButton(() => scrollToElement(element), `${formatCount(items.length)} in ${element.dataset.name}`),
    items.slice(0, RESULTS_AT_SEARCH_BOX).map(item =>
      html('button', { type: 'button', class: 'plain result', click: () => table.reveal(item) },
        html('b', {}, figureColumn.cell(item)), ' ', nameColumn.cell(item))));
}
