// The libraries in the program are the packages that package.json names. To update one, change its
// version there and copy these files.

import { readFileSync } from "node:fs";
import { expect, test } from "@playwright/test";

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");

test("the page's libraries are their packages' own files", () => {
  for (const name of ["htm", "preact"]) {
    const vendored = `../../coordinator/src/page/vendor/${name}`;
    expect(read(`${vendored}.js`)).toBe(read(`node_modules/${name}/dist/${name}.mjs`));
    expect(read(`${vendored}.LICENSE`)).toBe(read(`node_modules/${name}/LICENSE`));
  }
});
