use leveret_codec::{Properties, TableWriter, Value as Field};
use proptest::prelude::*;

use super::*;

const ORDER: &str = r#"{"amount": 1200, "price": 9.5, "id": 9007199254740993, "big": 18446744073709551615, "note": null,
    "name": "Zo\u00eb", "customer": {"tier": "gold"}, "items": [{"sku": "a", "n": 2}, {"sku": "b", "n": 0}]}"#;

struct Message {
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Message {
    fn view(&self) -> MessageView<'_> {
        MessageView { routing_key: b"order.created", properties: &self.properties, body: &self.body }
    }
}

fn message(body: &[u8]) -> Message {
    let mut headers = TableWriter::default();
    let mut nested = TableWriter::default();
    let mut tags = Vec::new();
    nested.put(b"depth", Field::Integer(2));
    [Field::String(b"new"), Field::Integer(7)].iter().for_each(|tag| tag.encode(&mut tags));
    headers
        .put(b"region", Field::String(b"eu"))
        .put(b"x-tries", Field::Integer(3))
        .put(b"tags", Field::Array(&tags))
        .put(b"nested", Field::Table(nested.as_table()))
        .put(b"cost", Field::Decimal { scale: 2, digits: 150 })
        .put(b"raw", Field::String(b"\xFF"));
    let properties = Properties {
        headers: Some(headers.as_table()),
        kind: Some(b"order"),
        priority: Some(4),
        timestamp: Some(1_700_000_000),
        ..Properties::default()
    };
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    Message { properties: encoded, body: body.to_vec() }
}

fn evaluate(source: &str, body: &str) -> Result<bool, String> {
    let filter = Filter::compile(source).unwrap_or_else(|error| panic!("{source}: {error}"));
    filter.evaluate(message(body.as_bytes()).view()).map_err(|error| error.reason)
}

/// Each line must be true, and its negation false.
fn assert_true(lines: &str) {
    for source in lines.lines().filter(|line| !line.trim().is_empty()) {
        assert_eq!(evaluate(source, ORDER), Ok(true), "{source}");
        assert_eq!(evaluate(&format!("!({source})"), ORDER), Ok(false), "{source}");
    }
}

fn assert_fault(source: &str, body: &str, reason: &str) {
    let outcome = evaluate(source, body);
    assert!(outcome.as_ref().is_err_and(|given| given.contains(reason)), "{source:.200}: {outcome:?}");
}

#[test]
fn reads_every_part_of_a_message() {
    assert_true(
        r#"
        body.amount > 1000 && headers.region == "eu" && routing_key == 'order.created'
        headers["x-tries"] == 3 && headers.nested.depth == 2 && headers.tags[1] == 7 && headers.cost == 1.5
        headers.tags == ["new", 7] && headers.nested == {"depth": 2} && size(headers) == 6
        properties.type == "order" && properties.priority >= 4 && properties.timestamp == 1700000000
        has(properties.type) && !has(properties.app_id) && "priority" in properties && size(properties) == 4
        body.customer.tier == "gold" && body.items[1].sku == "b" && body["note"] == null && body.name == "Zoë"
        has(body.note) && !has(body.other) && "x-tries" in headers && !("eu" in headers)
        body.id == 9007199254740993 && body.id != 9007199254740992 && body.big == 18446744073709551615u
        "#,
    );
}

#[test]
fn literals_are_read_as_in_cel() {
    assert_true(
        r#"
        0x1F == 31 && 0x1eu == 30u && 1e3 == 1000.0 && .5 == 5E-1 && -9223372036854775808 < -9223372036854775807
        "\a\b\t\n\v\f\r" == "\007\010\011\012\013\014\015" && '\'\"\?\`\\' == r''''"?`\'''
        "\xFF" == "ÿ" && "\377" == "\u00ff" && size("\U0001F600") == 1 && size(b"\xFF") == 1 && b"ÿ" == b"\303\277"
        r"\\" == "\\\\" && '''x''x''' == "x''x" && bR"\n" == b"\\n" && [1, 2,] == [1, 2] && {1: 2,} == {1: 2}
        "#,
    );
    assert_eq!(evaluate("// why\ntrue // and\n && \"\"\"a\nb\"\"\" == 'a\\nb'", ""), Ok(true));
}

#[test]
fn operators_follow_cel() {
    assert_true(
        r#"
        1 + 2 * 3 == 7 && 10 - 3 - 2 == 5 && -7 / 2 == -3 && -7 % 2 == -1 && 7u / 2u == 3u && --1 == 1
        true || false && false
        (false ? 1 : true ? 2 : 3) == 2 && (true ? 1 : 1 / 0) == 1
        1 == 1.0 && 1u == 1 && -1 < 0u && 2.5 > 2 && 2u <= 2.0 && 9007199254740993 > 9007199254740992.0
        9223372036854775807 < 9223372036854775808.0 && 1.0 / 0.0 > 18446744073709551615u
        0.0 / 0.0 != 0.0 / 0.0 && !(0.0 / 0.0 < 1) && !(0.0 / 0.0 >= 1)
        1 != "1" && "a" != b"a" && null != false && [1] != [1, 2] && [1.0, [2u]] == [1, [2]] && {1: 2} != {1: 3}
        "a" < "b" && b"a" < b"ab" && false < true && "a" + "b" == "ab" && [1] + headers.tags == [1, "new", 7]
        2 in [1, 2.0] && !(3 in [1, "3"]) && 7 in headers.tags && {1u: "x"}[1] == "x" && [4, 5][1.0] == 5
        body.price * 2 == 19 && body.amount * 0.5 == 600
        "#,
    );
}

#[test]
fn functions_and_macros_follow_cel() {
    assert_true(
        r#"
        size("Zoë") == 3 && "Zoë".size() == 3 && size(bytes("Zoë")) == 4 && size(body.items) == 2
        routing_key.startsWith("order.") && routing_key.endsWith("ted") && routing_key.contains("r.c") && "".contains("")
        routing_key.matches(r"^\w+\.cre") && matches("a1", "\\d") && !"é".matches(r"\w") && "a b".matches(r"a\b[\s,]b")
        int("-12") == -12 && int(-2.9) == -2 && uint(3.9) == 3u && double("1.5") == 1.5 && int(5u) == 5 && bool("True")
        string(12) == "12" && string(7u) == "7" && string(1.5) == "1.5" && string(b"a") == "a" && dyn(true)
        body.items.exists(i, i.n == 0) && !body.items.all(i, i.n > 0) && body.items.exists_one(i, i.sku == "a")
        [].all(x, false) && ![].exists(x, true) && ![1, 1].exists_one(x, x == 1) && headers.exists(k, k == "tags")
        body.items.filter(i, i.n > 0).map(i, i.sku) == ["a"] && [1, 2, 3].map(x, x > 1, x * x) == [4, 9]
        [1, 2].all(x, [3].all(y, x < y && [9].all(x, x > y))) && [1].all(body, body == 1)
        "#,
    );
}

#[test]
fn a_deciding_term_absorbs_faults_on_either_side() {
    assert_true(
        "
        (body.missing || true) && (true || body.missing) && !(body.missing && false) && !(false && body.missing)
        [0, 1].exists(x, 1 / x == 1) && ![0, 2].all(x, 1 / x == 1) && (body.amount || true)
        ",
    );
    for source in ["body.missing || false", "true && body.missing", "!body.missing", "body.missing ? true : true"] {
        assert_fault(source, ORDER, r#"there is no field "missing""#);
    }
    assert_fault("[1, 0].exists_one(x, 1 / x == 1)", "", "divided by zero");
    assert_eq!(evaluate("body.a == 1 || headers.region == 'eu'", "not JSON"), Ok(true));
}

#[test]
fn faults_say_what_is_wrong() {
    for (source, reason) in [
        ("body.amount", "1200 is neither true nor false"),
        ("body.name > 1", "`>` does not apply to a string and an int"),
        ("1 + 1u == 2", "`+` does not apply to an int and a uint"),
        ("body.price % 2 == 1", "`%` does not apply to a double and an int"),
        ("has(body.amount.x)", "an int has no fields"),
        ("body.items[2] == 1", "no element 2"),
        ("body.items[-1] == 1", "no element -1"),
        ("9223372036854775807 + 1 > 0", "overflows"),
        ("-9223372036854775808 / -1 > 0", "overflows"),
        ("0u - 1u > 0", "overflows"),
        ("body.big * body.big > 0", "overflows"),
        ("int(1e19) > 0", "cannot be converted to an int"),
        ("uint(-1) > 0", "cannot be converted to a uint"),
        (r#"string(b"\xFF") == """#, "cannot be converted to a string"),
        ("size({1: 1, 1u: 2}) == 2", "there twice"),
    ] {
        assert_fault(source, ORDER, reason);
    }
    assert_fault("body.a == 1", r#"{"a": 1} x"#, "the body is not JSON: trailing characters");
}

#[test]
fn refusals_have_the_position_in_characters() {
    for (source, position, reason) in [
        ("", 1, "expected a value, found the end"),
        ("body.amount >", 14, "expected a value"),
        ("'é' == bdy", 8, "unknown variable `bdy`"),
        ("headers.x-id == 1", 11, r#"headers["x-name"]"#),
        ("body.a = 1", 8, "write `==`"),
        ("body.a and true", 8, "expected an operator, found `and`"),
        ("body.a.lower() == ''", 8, "unknown function `lower`"),
        ("properties.typ == ''", 12, "unknown property `typ`"),
        ("has(body)", 1, "wrong use of `has`"),
        ("routing_key.contains()", 13, "wrong use of `contains`"),
        ("routing_key.matches(body.p)", 13, "a literal pattern"),
        ("routing_key.matches('(')", 21, "invalid pattern: unclosed group"),
        ("routing_key.matches('(?=a)')", 21, "look-around"),
        ("routing_key.matches('(a{999}){999}')", 21, "too large"),
        ("[1].all(x, true) && x", 21, "unknown variable `x`"),
        ("body.a + 1", 1, "never true or false"),
        ("body.a == 1 || 'b'", 16, "never true or false"),
        ("body.a == 'b", 11, "not closed"),
        (r"body.a == '\d'", 12, "invalid escape"),
        ("9223372036854775808 > 0", 1, "too large"),
        ("(true", 6, "expected `)`"),
    ] {
        let error = Filter::compile(source).expect_err(source);
        assert!(error.position == position && error.reason.contains(reason), "{source}: {error}");
    }
}

#[test]
fn size_and_depth_are_limited_well_within_a_thread_stack() {
    let check = || {
        let shapes = [
            ("(", ")"),
            ("!", ""),
            ("[", "][0]"),
            ("{1:", "}[1]"),
            ("dyn(", ")"),
            ("true?true:", ""),
            ("", "==true"),
            ("[1].all(x,", ")"),
            ("true||true&&true==(", ")"),
        ];
        for (open, close) in shapes {
            let nest = |depth| format!("{}true{}", open.repeat(depth), close.repeat(depth));
            let deepest = (1..200).take_while(|depth| Filter::compile(&nest(*depth)).is_ok()).last().unwrap();
            assert!(deepest >= 20 && evaluate(&nest(deepest), "").is_ok(), "{open}{close}: {deepest}");
            assert!(Filter::compile(&nest(200)).unwrap_err().reason.contains("levels deep"), "{open}{close}");
        }
        let lists = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert_eq!(evaluate("body == body", &lists(127)), Ok(true));
        assert_fault("body == body", &lists(100_000), "too many values or levels");
        let wrapped = format!("[1]{}", format!(".map(x,{}x{})", "{1:".repeat(20), "}".repeat(20)).repeat(30));
        assert_fault(&format!("{wrapped}.all(x, x == x)"), "", "more steps");
    };
    // Half of what the broker's threads have.
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
    assert_eq!(evaluate(&format!("{}true", "false||".repeat(500)), ""), Ok(true));
    assert!(Filter::compile(&format!("{:4097}", "true")).unwrap_err().reason.contains("longer than 4096"));
    assert!(Filter::compile(&["''.matches('')"; 9].join("||")).unwrap_err().reason.contains("8 patterns"));
}

#[test]
fn a_large_body_is_read_around_the_parts_that_are_too_large_to_keep() {
    let verdict = |source: &str, body: &str| {
        let message = message(body.as_bytes());
        let arena = Bump::new();
        let view = message.view();
        Filter::compile(source).unwrap().test(&Subject::new(view, &arena))
    };
    let with = |bulk: &str| format!(r#"{{"bulk": {bulk}, "amount": 5000}}"#);
    let text = with(&format!("\"{}end\"", "x".repeat(4 << 20)));
    assert_eq!(verdict("body.amount > 1000 && body.bulk.contains('end')", &text), Verdict::Match);

    let many = format!("[{}{{}}]", r#"{"a":[1]},"#.repeat(300_000));
    let deep = "[".repeat(1000) + &"]".repeat(1000);
    for body in [with(&many), with(&deep)] {
        assert_eq!(verdict("body.amount > 1000", &body), Verdict::Match);
        assert_eq!(verdict("body.amount < 1000", &body), Verdict::Mismatch);
        assert_eq!(verdict("body.missing > 1", &body), Verdict::Unsuitable);
        assert_eq!(verdict("body.missing > 1 || body.bulk == body.bulk", &body), Verdict::Unfinished);
    }
    for unreadable in ["1e999", r#""\ud83d""#] {
        assert_eq!(verdict("body.amount > 1000", &with(unreadable)), Verdict::Unfinished);
    }
    let flat = format!(r#"{{"bulk": [{}1], "order": {{"amount": 5}}}}"#, "1,".repeat(900_000));
    assert_eq!(verdict("body.order.amount == 5", &flat), Verdict::Match);
    assert_eq!(verdict("body.bulk.exists(item, item == 1) || body.amount > 1", &with(&many)), Verdict::Match);
}

#[test]
fn cost_is_limited() {
    let numbers = format!("{:?}", Vec::from_iter(0..1000));
    assert_eq!(evaluate("body.all(x, x >= 0)", &numbers), Ok(true));
    assert_fault("body.all(x, body.all(y, x + y >= 0))", &numbers, "more steps");
    assert_fault("body.all(x, x in body)", &numbers, "more steps");
    for (seed, doubled) in [("'ab'", "x + x"), ("[1]", "x + x"), ("1", "[x, x]")] {
        assert_fault(&format!("[{seed}]{}.all(x, x == x)", format!(".map(x, {doubled})").repeat(50)), "", "more steps");
    }
    assert_fault("body.matches('(a|b){200}c')", &format!("{:?}", "a".repeat(500_000)), "more steps");
}

#[test]
fn costly_filters_share_a_budget_but_cannot_starve_an_ordinary_one() {
    let message = message(format!("{:?}", Vec::from_iter(0..1000)).as_bytes());
    let arena = Bump::new();
    let view = message.view();
    let subject = Subject::new(view, &arena);
    let compile = |source| Filter::compile(source).unwrap();
    let costly = compile("body.all(x, x in body)");
    let middling = compile("body.all(x, x >= 0)");
    assert_eq!(middling.test(&subject), Verdict::Match);
    (0..25).for_each(|_| assert_eq!(costly.test(&subject), Verdict::Unfinished));
    assert_eq!(middling.test(&subject), Verdict::Unfinished);
    assert_eq!(compile("body[5] == 5 && headers.region == 'eu'").test(&subject), Verdict::Match);
}

#[test]
fn a_body_is_parsed_once_and_only_when_it_is_read() {
    let message = message(ORDER.as_bytes());
    let arena = Bump::new();
    let view = message.view();
    let subject = Subject::new(view, &arena);
    let test = |source| assert_eq!(Filter::compile(source).unwrap().test(&subject), Verdict::Match);
    test("headers.region == 'eu' || body.amount > 0");
    assert_eq!(arena.allocated_bytes(), 0);
    test("body.amount > 0");
    let space = (arena.allocated_bytes(), arena.chunk_capacity());
    test("body.price > 0");
    assert!(space.0 > 0 && space == (arena.allocated_bytes(), arena.chunk_capacity()));
}

#[test]
fn header_filters_build_nothing() {
    let message = message(b"");
    let arena = Bump::new();
    let view = message.view();
    let subject = Subject::new(view, &arena);
    let filter =
        Filter::compile("headers.no == 1 || headers.region in ['us', 'eu'] && headers['x-tries'] < 5").unwrap();
    assert!(Evaluation::new(&subject, &arena).condition(filter.root.as_ref().unwrap(), None).unwrap());
    assert_eq!(arena.allocated_bytes(), 0);
}

/// Well-formed, with operands of any type.
fn expression() -> impl Strategy<Value = String> {
    let leaves = "0 -1 2u 1.5 1e308 9223372036854775807 -9223372036854775808 body.big 'é' '1' b'\\xFF' null true false \
        body body.items body.missing headers headers.tags headers.raw properties routing_key x";
    let shapes = "(A)+(B) (A)-(B) (A)*(B) (A)/(B) (A)%(B) (A)==(B) (A)<(B) (A)in(B) (A)[B] [A,B] {A:B} -(A) !dyn(A) \
        dyn(A)&&dyn(B) dyn(A)||dyn(B) dyn(A)?(B):x size(A) int(A) uint(A) double(A) string(A) bytes(A) bool(A) \
        has(dyn(A).n) (A).contains(B) (A).matches('.') (A).map(x,B) (A).filter(x,dyn(B)) (A).exists(x,dyn(B))";
    let choose = |words: &'static str| prop::sample::select(Vec::from_iter(words.split_whitespace()));
    choose(leaves).prop_map(String::from).prop_recursive(4, 24, 2, move |inner| {
        (choose(shapes), inner.clone(), inner).prop_map(|(shape, a, b)| shape.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn any_text_is_compiled_or_refused_at_a_position_in_it(source in r#"([-+*!?:.,()\[\]{}'"\\ 019exubré\n]|&&|==|//|body|has|\.map\(x,){0,12}"#) {
        match Filter::compile(&source) {
            Ok(filter) => drop(filter.evaluate(message(ORDER.as_bytes()).view())),
            Err(error) => prop_assert!((1..=source.chars().count() + 1).contains(&error.position)),
        }
    }

    #[test]
    fn logic_and_equality_commute(a in expression(), b in expression(), operator in prop::sample::select(&["&&", "||", "=="])) {
        let outcome = |a, b| evaluate(&format!("[1].all(x, dyn({a}) {operator} dyn({b}))"), ORDER).ok();
        prop_assert_eq!(outcome(&a, &b), outcome(&b, &a));
    }

    #[test]
    fn there_is_an_objection_to_just_what_does_not_match(a in expression(), body in r#"[\[\]{}",:1e.\-n]{0,8}"#) {
        let filter = Filter::compile(&format!("[1].map(x, {a}) != [0] && body != 1")).unwrap();
        let message = message(body.as_bytes());
let arena = Bump::new();
        let view = message.view();
        prop_assert_eq!(filter.objection(&Subject::new(view, &arena)).is_none(), filter.matches(view));
    }
}
