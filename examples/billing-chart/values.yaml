heap: 1g
