std = "lua51"
max_line_length = 130
read_globals = { "redis", "cjson", "struct", "KEYS", "ARGV" }

-- The files are joined into one script, so the locals of prelude.lua are in scope in all the others.
local shared = {
  globals = {
    "ops", "commands", "begin", "fire", "work", "clock", "timers", "runs", "workers", "owners", "ready",
    "journal", "waits", "signals", "hooks", "events", "registry", "children", "limits", "lifecycle", "quick",
    "format", "scan",
  },
  read_globals = {
    "FORMAT", "HOOK", "P", "call", "encode", "decode", "config", "flush", "refuse", "pair", "unpair", "digits",
    "spend_bytes", "AGAIN",
  },
}
files["lua/lib"], files["lua/ops"], files["lua/main.lua"] = shared, shared, shared
files["lua/prelude.lua"] = { ignore = { "211", "231/call" } }
