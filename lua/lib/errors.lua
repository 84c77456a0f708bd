-- Names the file and line of an error. Redis sees one script, and would only say `user_script:1144`.
local DEEPEST = 12 -- stack levels to look through

-- `lua/<file>:<line>` for a line of the joined script.
local function position(line)
  local found
  for first, file in FILES:gmatch('(%d+)=(%S+)') do
    if tonumber(first) > line then break end
    found = file .. ':' .. (line - first + 1)
  end
  return found
end

-- Where the error that is being handled was raised. Redis has no debug library, but `error` starts its
-- message with the position of whichever stack level it is given.
local function raised_at()
  for level = 2, DEEPEST do
    local line = select(2, pcall(error, '', level)):match('user_script:(%d+)')
    local found = line and position(tonumber(line))
    if found and not found:find('^lua/lib/errors%.') and not found:find('^lua/prelude%.') then return found end
  end
end

-- A refusal as it is, and any other error as text that starts with its position.
function errors.locate(problem)
  if type(problem) == 'table' and problem.class then return problem end
  local text = type(problem) == 'table' and problem.err or tostring(problem)
  if text:find('^lua/') then return text end -- caught once already, and raised again
  local line, rest = text:match('^@?user_script:(%d+): (.*)$')
  if line then return position(tonumber(line)) .. ': ' .. rest end
  return (raised_at() or 'lua/main.lua') .. ': ' .. text -- a failed command has no position of its own
end

-- The message of what `locate` gave.
function errors.text(problem)
  return type(problem) == 'table' and problem.message or problem
end
