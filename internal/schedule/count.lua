-- Adds to the count of a quota's window, and returns the count before and after.
local key = KEYS[1]
local start, finish, n, limit, seen, doubt = unpack(ARGV)
local stored = redis.call('HMGET', key, 'version', 'ends', 'used', 'returned', 'starts')
if stored[1] and stored[1] ~= '1' then
  return redis.error_reply('the quota has format version ' .. stored[1] .. '; upgrade shaper')
end

local before, returned = 0, 0
if stored[2] and tonumber(stored[2]) > tonumber(start) then
  before, returned = tonumber(stored[3]), tonumber(stored[4])
  -- A host whose clock is behind must not reopen the window that the others have just left.
  if tonumber(stored[2]) > tonumber(finish) and tonumber(stored[5]) == tonumber(finish) then
    return {before, before}
  end
end
if before + returned < tonumber(seen) then -- flushed or rolled back, with others' counts too
  before = seen + doubt
end
local after = math.max(math.min(before + n, math.max(tonumber(limit), before)), 0)

local function whole(x) return string.format('%.0f', x) end
redis.call('HSET', key, 'version', '1', 'starts', start, 'ends', finish,
  'used', whole(after), 'returned', whole(returned + math.max(before - after, 0)))
return {before, after}
