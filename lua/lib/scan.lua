-- Walks a set, a sorted set or a hash of any size, as far as the allowance goes.
--
-- A cursor is '0' at the start and at the end. In between it holds Redis's own cursor and the names that
-- Redis has given already but that there was no allowance for. As with SCAN, a name may come twice.
local FEW = 256

local function walk(cursor, fetch, visit)
  local position = '0'
  local names = {}
  local begun = cursor ~= '0'
  if begun then
    position, names = unpack(decode(cursor))
  end
  while #names > 0 or position ~= '0' or not begun do
    if begun and work.left <= 0 then return encode({ position, names }) end
    if #names > 0 then
      visit(table.remove(names))
    else
      position, names = fetch(position)
      begun = true
    end
    work.left = work.left - 0.025
  end
  return '0'
end

-- Fetches names that each come with a value, which is put in `values`.
local function with_values(command, key, count, values)
  return function(position)
    local page, names = call(command, key, position, 'COUNT', count), {}
    for i = 1, #page[2], 2 do
      names[#names + 1], values[page[2][i]] = page[2][i], page[2][i + 1]
    end
    return page[1], names
  end
end

-- Each of these returns the next cursor.
function scan.set(key, cursor, visit)
  return walk(cursor, function(position)
    return unpack(call('SSCAN', key, position, 'COUNT', '20'))
  end, visit)
end

function scan.sorted_set(key, cursor, visit)
  return walk(cursor, with_values('ZSCAN', key, '20', {}), visit)
end

-- Visits (name, value). HSCAN gives values whatever their size, and a bucket of them at the least. So a
-- hash with few names gives those alone, and any other is asked for as little as it can give.
function scan.hash(key, cursor, visit)
  local values = {}
  local fetch = with_values('HSCAN', key, '1', values)
  if cursor == '0' and call('HLEN', key) <= FEW then fetch = function()
    return '0', call('HKEYS', key)
  end end
  return walk(cursor, fetch, function(name)
    local value = values[name] or call('HGET', key, name)
    if not value then return end
    spend_bytes(#value)
    visit(name, value)
  end)
end
