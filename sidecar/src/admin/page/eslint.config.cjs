// `cargo xtask test` installs these packages, and names their folder in NODE_PATH.
const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [configs.recommended, { files: ["*.js"], languageOptions: { globals: globals.browser } }];
