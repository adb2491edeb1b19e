/* exported rssSection, partsTable */
/* global html, section, bar, formatSize, formatSeconds, formatShare */
'use strict';

// Where the RSS is. A part is { name, meaning, bytes, colour, isInner }, and is left out if its bytes
// were not measured. An inner part is a share of the part above it.

function heapFreeParts({ trimmable, arena_tops: arenaTops, pinned }) {
  return [
    ['Trimmable', trimmable, 'malloc_trim(0) would return this to the kernel'],
    ['At arena tops', arenaTops, 'The free ends of the threads\' heaps, which a trim leaves'],
    ['Pinned', pinned, 'On pages that also hold a live block'],
  ].filter(([, bytes]) => bytes)
    .map(([name, bytes, meaning]) => ({ name, bytes, meaning, colour: 'orange', isInner: true }));
}

function ledgerParts({ ledger, heap_free_parts: freeParts, tracer_bytes: tracerBytes,
  shared_file_bytes: sharedFiles }) {
  const part = (name, bytes, colour, meaning) => ({ name, bytes, colour, meaning });
  return [
    part('Heap in use', ledger.heap_in_use, 'blue', 'Live blocks, with the allocator\'s overhead'),
    part('Heap free', ledger.heap_free, 'orange', 'Freed by the program, but kept by the allocator'),
    ...heapFreeParts(freeParts),
    ledger.heap_free === null
      ? part('Anonymous', ledger.anonymous, 'purple', 'The heap, direct mappings and written static data')
      : part('Other anonymous', ledger.anonymous, 'purple', 'Direct mappings and written static data'),
    part('Stacks', ledger.stacks, 'green', 'The stacks of all threads'),
    part('Files', ledger.files && ledger.files + sharedFiles, 'grey', 'Code and other mapped files'),
    part('Shared memory', ledger.shared && ledger.shared - tracerBytes - sharedFiles, 'teal',
      'Mappings that other processes can share'),
    part('heaptap\'s own buffers', tracerBytes || null, 'grey', 'There only while the process is traced'),
  ];
}

function mallinfoParts({ arena, uordblks, fordblks, hblkhd }) {
  return [
    { name: 'Pools', bytes: arena, meaning: 'What the allocator cuts blocks from (arena)' },
    { name: 'In use', bytes: uordblks, meaning: 'Handed out to the program (uordblks)', isInner: true },
    { name: 'Free', bytes: fordblks, meaning: 'Ready for new blocks (fordblks)', isInner: true },
    { name: 'Large blocks', bytes: hblkhd, meaning: 'In use, each in a mapping of its own (hblkhd)' },
  ];
}

// A group is { title, note, parts, isOfRss }. The bars of all groups have one scale.
function partsTable(groups, rssBytes) {
  const scale = Math.max(rssBytes, ...groups.flatMap(({ parts }) => parts.map(part => part.bytes)));
  const row = ({ name, meaning, bytes, colour = 'grey', isInner }, isOfRss) => html('tr', {},
    html('td', { class: isInner ? 'label inner' : 'label' }, name, html('small', {}, meaning)),
    html('td', {}, formatSize(bytes)), html('td', {}, isOfRss && formatShare(bytes, rssBytes)),
    html('td', { class: 'track' }, bar(bytes, scale, colour)));
  return html('table', { class: 'bars parts' }, groups.map(({ title, note, parts, isOfRss }) => {
    const measured = parts.filter(({ bytes }) => bytes !== null);
    return measured.length && html('tbody', {},
      html('tr', {}, html('th', { class: 'label' }, title, note && html('small', {}, note)),
        html('th', {}, 'Size'), html('th', {}, isOfRss && 'Of RSS'), html('th')),
      measured.map(part => row(part, isOfRss)));
  }));
}

function readingTime({ memory, start_seconds: start, end_seconds: end }, trace) {
  if (trace.is_scan) return 'Read during the scan.';
  if (memory.seconds === null) return 'From the last reading of memory.';
  const when = `Read ${formatSeconds(Math.max(0, memory.seconds - start))} in`;
  return memory.seconds < end ? `${when}, ${formatSeconds(end - memory.seconds)} before the end.`
    : `${when}, at the end.`;
}

function rssSection(process, trace) {
  const { memory } = process;
  if (memory.rss_bytes === null) return null;
  return section({ name: 'RSS', title: `Where the RSS of ${formatSize(memory.rss_bytes)} is`, half: true },
    html('p', { class: 'muted' }, 'RSS is the memory that the process has in RAM. ',
      readingTime(process, trace),
      memory.peak_rss_bytes > memory.rss_bytes && ` Its peak was ${formatSize(memory.peak_rss_bytes)}.`,
      memory.swap_bytes && ` Another ${formatSize(memory.swap_bytes)} is in swap.`,
      !memory.exact && ' The split is approximate.'),
    partsTable([
      { title: 'Part', parts: ledgerParts(memory), isOfRss: true },
      {
        title: 'The allocator\'s own count (mallinfo)', note: 'It includes pages that are not in RAM',
        parts: mallinfoParts(memory.mallinfo),
      },
    ], memory.rss_bytes));
}
