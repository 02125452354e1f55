// Markup comes only from these templates. What is put into one becomes text, whatever it holds.
// Preact changes only the nodes that differ, which is what keeps focus, selection and scroll.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);
