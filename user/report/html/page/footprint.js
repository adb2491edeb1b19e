/* exported footprintSection, limitSection, footprintLists */
/* global html, section, partsTable, listSection, textColumn, figureColumn, formatSize, formatCount,
   formatChange, formatShare */
'use strict';

// What a process costs beyond its ledger. Each section is left out if the profile lacks its figures.

const KIND_NAMES = {
  anonymous: 'Anonymous', file: 'File, which the kernel can drop', tmpfs: 'File in RAM (tmpfs)',
  memfd: 'memfd', shared: 'Shared memory', dma_buf: 'dma-buf', device: 'Device',
};

function footprintSection({ memory }) {
  if (memory.private_bytes === null) return null;
  const part = (name, bytes, colour, meaning) => ({ name, bytes, colour, meaning });
  return section({ name: 'Footprint', title: 'What the process really takes', half: true },
    partsTable([{
      title: 'Figure', isOfRss: true, parts: [
        part('PSS', memory.pss_bytes, 'blue', 'Its fair share: a page that N processes have counts as 1/N'),
        part('Private', memory.private_bytes, 'purple', 'In no other process'),
        part('Shared since a fork', memory.fork_shared_bytes || null, 'teal', 'Copied when written to'),
        part('Unjoined threads', memory.unjoined_stack_bytes || null, 'green',
          `The stacks of ${formatCount(memory.unjoined_threads)} that ended and were never joined`),
      ],
    }, {
      title: 'Beside the RSS', parts: [
        part('Held by descriptors', memory.descriptor_bytes || null, 'orange',
          'Open memfds, dma-bufs and deleted files in tmpfs'),
      ],
    }], memory.rss_bytes));
}

function limitSection({ memory: { cgroup } }) {
  if (cgroup.limit_bytes === null) return null;
  const part = (name, bytes, colour, meaning) => ({ name, bytes, colour, meaning, isInner: true });
  const title = `The memory limit of ${formatSize(cgroup.limit_bytes)}`;
  return section({ name: 'Limit', title, half: true },
    html('p', { class: 'muted' }, `${formatShare(cgroup.used_bytes, cgroup.limit_bytes)} of it is used.`),
    partsTable([{
      title: 'Cgroup', note: cgroup.path, parts: [
        { name: 'Used', bytes: cgroup.used_bytes, meaning: 'By all processes in the cgroup' },
        part('Anonymous', cgroup.anonymous_bytes, 'blue', 'Heaps, stacks and direct mappings'),
        part('Shared', cgroup.shared_bytes, 'teal', 'tmpfs and shared memory'),
        part('Kernel', cgroup.kernel_bytes, 'purple', 'Page tables, sockets and the kernel\'s own caches'),
        part('Page cache', cgroup.page_cache_bytes, 'grey', 'Dropped when the limit is reached'),
      ],
    }], cgroup.limit_bytes));
}

function groupList(name, groups, sizeTitle, sizeKey) {
  return listSection(name, groups, [
    textColumn('Name', group => group.name || '(no name)'),
    figureColumn(sizeTitle, group => group[sizeKey], formatSize),
    figureColumn('Change', group => group[`added_${sizeKey}`], bytes => formatChange(bytes, formatSize)),
    figureColumn('Count', group => group.count, formatCount),
    figureColumn('Kind', group => KIND_NAMES[group.kind], String)]);
}

function footprintLists({ memory }) {
  return [
    groupList('Large mappings', memory.mappings, 'In RSS', 'rss_bytes'),
    groupList('Descriptors', memory.descriptors, 'Beside RSS', 'bytes'),
  ];
}
