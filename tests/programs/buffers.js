// buffers.js leak|cache: keeps 100 Buffers a second, or only the last 50, and drops many more.
"use strict";
const kept = [];
const leaks = process.argv[2] === "leak";
const start = Date.now();
let ticks = 0;

function make() { return Buffer.allocUnsafeSlow(20000).fill(1); }
function keepOne() { kept.push(make()); }
function dropSome() { for (let i = 0; i < 10; i++) make(); }

setInterval(() => {
    for (; ticks < (Date.now() - start) / 10; ticks++) {
        keepOne();
        dropSome();
        if (!leaks && kept.length > 50) kept.shift();
    }
}, 10);
console.log("ready");
