//! The libraries that we have written ourselves give Redis's results, and its errors, on random input.
//! Both servers draw the same input, since a seed gives the same numbers in each.

use slotraft_tests::tools;

use super::*;

/// `made_of` joins random pieces, and `note` records a call's results or its error.
const PRELUDE: &str = r#"
    math.randomseed(ARGV[1])
    local notes = {}
    local function made_of(pieces, most)
        local text = ''
        for i = 1, math.random(0, most) do text = text .. pieces[math.random(#pieces)] end
        return text
    end
    local function shown(...)
        local values = {}
        for i = 1, select('#', ...) do values[i] = tostring((select(i, ...))) end
        return table.concat(values, ' | ')
    end
    local function note(call, ...) notes[#notes + 1] = shown(...) .. ' => ' .. shown(pcall(call, ...)) end
    local function number() return math.random(-9, 9) * 2 ^ math.random(-8, 40) + math.random(-2, 2) end"#;

const PATTERNS: &str = r#"
    local text = made_of({'a', 'b', 'ab', '1', ' ', '(', ')', ']', '-', '\0'}, 8)
    local pattern = made_of({'a', 'b', '.', '*', '+', '-', '?', '(', ')', '()', '(.)', '[', ']', '[^', '[a-b]',
        '^', '$', '%', '%a', '%D', '%1', '%b()', '%f[a]', '%z'}, 6)
    note(string.find, text, pattern, math.random(-3, 4))
    note(string.match, text, pattern)
    note(string.gsub, text, pattern, made_of({'x', '%0', '%1', '%2', '%%', '%'}, 2))
    note(function() local all = '' for a, b in text:gmatch(pattern) do all = all .. shown(a, b) end return all end)"#;

const JSON: &str = r#"
    local text = made_of({'[', ']', '[', ']', '{', '}', '{"k":', ',', ':', ' ', '"', '"s"', '\\', '\\n', '\\u00e9',
        '\\ud800', '1', '0', '-', '.5', 'e3', 'x', 'nan', 'true', 'null'}, 6)
    note(function(text) return cjson.encode(cjson.decode(text)) end, text)
    note(cjson.encode, number() * 10 ^ math.random(-20, 20))"#;

const BINARY: &str = r#"
    local format = made_of({'b', 'B', 'h', 'H', 'i', 'I3', 'i5', 'l', 'f', 'd', 'x', 'c2', 's', '<', '>', '!', '!2'}, 4)
    note(struct.pack, format, number(), number(), number())
    note(struct.size, format)
    note(struct.unpack, format, made_of({'\0', '\1', 'a', '\200'}, 24), math.random(3))
    note(cmsgpack.pack, number())
    local packed = made_of({'\1', '\255', '\129', '\146', '\162', '\192', '\195', '\205', '\209', '\217', '\220', '\0'}, 6)
    note(function(packed) return cmsgpack.pack({cmsgpack.unpack(packed)}) end, packed)
    note(bit.bxor, number(), number())
    note(bit.arshift, number(), number())"#;

#[test]
fn libraries_agree_with_redis() {
    let Some(redis) = tools::redis_server() else { return };
    let servers = [Server::start(&[]), Server::start_program(redis, &[])];
    for (seed, calls) in ["1", "2", "3"].into_iter().zip([PATTERNS, JSON, BINARY]) {
        let script = format!("{PRELUDE} for round = 1, 3000 do {calls} end return notes");
        let [ours, theirs] = servers.each_ref().map(|server| {
            let mut client = server.client();
            run(&mut client, &["CONFIG", "SET", "busy-reply-threshold", "0"]);
            run(&mut client, &["EVAL", &script, "0", seed])
        });
        let (ours, theirs) = (ours.items().unwrap(), theirs.items().unwrap());
        assert!(ours.len() == theirs.len() && ours.len() >= 6000);
        let differing = ours.iter().zip(theirs).filter(|(ours, theirs)| ours != theirs);
        let report = String::from_iter(
            differing.take(9).map(|(ours, theirs)| format!("\n{ours}, but Redis: {theirs}")),
        );
        assert!(report.is_empty(), "{report}");
    }
}
