std = "lua51"
max_line_length = 130
read_globals = { "redis", "cjson", "struct", "ARGV" }

-- The files are joined into one script, so the top-level locals of prelude.lua are in scope in all the others.
-- tests/lua_lint.py checks the names inside the tables.
local shared = { globals = { "work", "stamped" }, read_globals = { "FILES", "keys", "TIMER" } }
for line in io.lines("lua/prelude.lua") do
  local names = line:match("^local function ([%w_]+)") or line:match("^local ([%w_, ]+) =") or ""
  local is_filled_by_files = line:find("setmetatable({}, lazy)", 1, true)
  for name in names:gmatch("[%w_]+") do
    if name ~= "work" and name ~= "stamped" and name ~= "lazy" then
      table.insert(is_filled_by_files and shared.globals or shared.read_globals, name)
    end
  end
end

files["lua/lib"], files["lua/ops"], files["lua/main.lua"] = shared, shared, shared
files["lua/prelude.lua"] = { read_globals = { "shared" }, ignore = { "211", "231/call" } }
files["lua/keys.lua"] = { read_globals = { "KEYS", "digits" }, ignore = { "211/TIMER", "241/keys" } }
