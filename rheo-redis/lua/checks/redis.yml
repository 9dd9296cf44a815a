# What Redis adds to Lua 5.1, for selene.
base: lua51
globals:
  ARGV:
    any: true
  KEYS:
    any: true
  redis:
    any: true
  struct:
    any: true
