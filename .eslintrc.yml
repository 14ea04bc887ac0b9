root: true
extends: eslint:recommended
env: {browser: true, es6: true}
parserOptions: {ecmaVersion: 2019}
rules:
  eqeqeq: error
  max-len: [error, 120]
  no-var: error
  prefer-const: error
  no-restricted-properties:  # Each would let a user's text become markup.
    - error
    - {property: innerHTML}
    - {property: outerHTML}
    - {property: insertAdjacentHTML}
