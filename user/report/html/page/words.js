/* exported words, useScanWords */
'use strict';

// The words that differ between a trace, whose stacks are calls, and a scan, whose are pointers.
const words = {
  flame: 'Flame graph',
  live: 'Live at end',
  liveBlocks: 'Blocks still live',
  invert: 'Start from the functions that allocate',
  search: 'Search functions, files and modules',
  stack: 'Stack, from the allocator\'s caller outwards',
  sites: 'Sites',
  site: 'Site',
  showsRoot: false,
};

function useScanWords() {
  Object.assign(words, {
    flame: 'Who holds the memory: each box points to those below it',
    live: 'In use',
    liveBlocks: 'Blocks',
    invert: 'Start from the blocks, and follow their pointers back to the roots',
    search: 'Search classes, members and variables',
    stack: 'Path, from these blocks back to their root',
    sites: 'Paths',
    site: 'Path',
    showsRoot: true,
  });
}
