-- Checks what is stored, and writes nothing. Each rule compares keys within one script, so it holds
-- however busy the namespace is. The rules are defined per call, to keep them off the hot path.
--
-- whole[kind](rest)         looks at the key `<kind>:<rest>`, or `<kind>`
-- each[kind](rest, member)  looks at one member of it: a hash's field and value, or a list's item and the next
local PAGE = 20
local SCANS = { set = { 'SSCAN', 1 }, zset = { 'ZSCAN', 2 }, hash = { 'HSCAN', 2 } }

-- One page of the namespace's keys, without their prefix: [next cursor, keys].
function ops.audit_keys(cursor)
  local page = call('SCAN', cursor, 'MATCH', keys.namespace .. '*', 'COUNT', 500)
  for i, key in ipairs(page[2]) do
    page[2][i] = key:sub(#keys.namespace + 1)
  end
  return page
end

local function spend(text)
  work.left = work.left - 1 - #(text or '') / 4096
end

local function list_page(key, cursor, rule, rest)
  local item = call('LINDEX', key, cursor)
  while item do
    cursor = cursor + 1
    local following = call('LINDEX', key, cursor)
    rule(rest, item, following)
    spend(item)
    item = following
    if work.left <= 0 then break end
  end
  return item and tostring(cursor) or '0'
end

-- Returns the cursor to go on from, which is '0' after the last member.
local function members(key, cursor, rule, rest, count)
  local key_type = call('TYPE', key).ok
  if key_type == 'list' then return list_page(key, cursor, rule, rest) end
  if not SCANS[key_type] then return '0' end
  -- A page that the allowance cuts short is read again, so the cursor also says how much of it to skip.
  local at, skip = cursor:match('^(%d+)%+?(%d*)$')
  local width = SCANS[key_type][2]
  skip = tonumber(skip) or 0
  repeat
    local page = call(SCANS[key_type][1], key, at, 'COUNT', count or PAGE)
    for i = skip + 1, #page[2], width do
      if work.left <= 0 and i > skip + 1 then return at .. '+' .. i - 1 end
      rule(rest, page[2][i], page[2][i + 1])
      spend(width == 2 and page[2][i + 1] or nil)
    end
    at, skip = page[1], 0
    work.left = work.left - 0.25
  until at == '0' or work.left <= 0
  return at
end

-- Checks `names` in order, the first from `cursor`, as far as the allowance goes.
-- Returns [how many are done, the cursor into the next, [[topic, message, key], ...]].
function ops.audit(names, cursor)
  local whole = {}
  local each = {}
  local found = {}
  local name = nil
  local tools = {}
  function tools.need(holds, topic, message)
    if not holds then found[#found + 1] = { topic, message, name } end
    return holds
  end
  function tools.exists(key)
    return call('EXISTS', key) == 1
  end
  function tools.in_set(key, member)
    return call('SISMEMBER', key, member) == 1
  end
  function tools.score(key, member)
    return tonumber(call('ZSCORE', key, member) or nil)
  end
  audit.run_rules(whole, each, tools)
  audit.wait_rules(whole, each, tools)
  audit.backlog_rules(whole, each, tools)
  audit.stream_rules(whole, each, tools)
  audit.archive_rules(whole, each, tools)
  audit.request_rules(whole, each, tools)
  if config.partitions then audit.partition_rules(whole, each, tools) end

  local function check()
    local kind, rest = name:match('^([^:]*:?)(.*)$')
    local key = keys.namespace .. name
    if kind == 'sender:' or not tools.exists(key) then return '0' end
    if cursor == '0' then tools.need(call('PTTL', key) == -1, 'keys', 'a key has a TTL') end
    -- A rule may give the size of the pages that its key's members are read in.
    local count = whole[kind] and whole[kind](rest)
    return each[kind] and members(key, cursor, each[kind], rest, count) or '0'
  end

  local done = 0
  while done < #names and work.left > 0 do
    name = names[done + 1]
    local ok, after = pcall(check)
    cursor = tools.need(ok, 'keys', 'a key, or one that it refers to, has the wrong type or content') and after or '0'
    if cursor ~= '0' then break end
    done = done + 1
    work.left = work.left - 1
  end
  return { done, cursor, found }
end
