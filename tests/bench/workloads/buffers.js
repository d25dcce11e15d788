/* Native allocations of a Node.js service: buffers, hashes, compression and compiled scripts. */
/* eslint-env node */
"use strict";
const crypto = require("crypto");
const vm = require("vm");
const zlib = require("zlib");

console.log("ready");
process.stdin.once("data", () => {
    for (let i = 0; i < 60000; i++) {
        const body = Buffer.from(JSON.stringify({ id: i, tags: ["a", "b", String(i)] }));
        crypto.createHmac("sha256", "key").update(body).digest("hex");
        if (i % 20 === 0) {
            zlib.inflateSync(zlib.deflateSync(body));
            vm.runInThisContext(`(x => x + ${i})(1)`);
        }
    }
    console.log("done");
});
