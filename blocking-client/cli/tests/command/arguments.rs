use harebell_suite::{Admission, Proxy};

use crate::rig::{in_memory, run};

#[test]
fn the_password_never_shows() {
    let (broker, _scene) = in_memory();
    let address = broker.listen().unwrap();
    for url in [
        format!("amqp://guest:hunter2@{address}"),
        format!("amqp://guest:a@hunter2@{address}/?nonsense=1"),
        format!("amqp://guest:hunter2/x://y@{address}"),
        format!("http://guest:hunter2@{address}"),
        format!("guest:hunter2@{address}"),
        format!("amqps://{address}?certfile=missing.pem&password=hunter2"),
        format!("amqps://guest:hunter2@{address}?certfile=missing.pem&password=hunter2"),
        format!("amqps://guest:hunter2@{address}?certfile=missing.pem&password=a@hunter2"),
        format!("amqp://guest:hunter2@{address},guest:hunter2@{address}"),
    ] {
        for line in [
            "",
            "--help",
            "publish --help",
            "help consume",
            "publish",
            "publish --queue q",
            "publish --queue q --url URL --url URL",
            "--url URL consume --queue q",
            "URL",
            "publish --queue q URL",
            "publish --queue q --uri=URL",
            "publish --queue q --urlURL",
            "publish --queue q --whole=URL",
            "consume --queue q --count URL",
            "consume --queue q --endpoints URL",
        ] {
            let ended = run(&url, &line.replace("URL", &url), "");
            let said = String::from_utf8(ended.stdout).unwrap() + &ended.stderr.concat();
            assert!(!said.is_empty() && !said.contains("hunter2"), "{line}: {said}");
        }
    }
}

#[test]
fn a_url_in_place_of_a_queue_does_not_show_its_password() {
    let (_broker, scene) = in_memory();
    for line in ["queue move x", "queue peek", "queue purge --yes", "dead list", "dead replay --from"] {
        for url in ["amqp://ann:secret@host", "amqp://ann:sec\"ret@host"] {
            let ended = run(&scene.url, &format!("{line} {url}"), "");
            ended.failed(&["amqp://ann:***@host"]);
            assert!(!ended.stderr[0].contains("ann:sec"), "{:?}", ended.stderr);
        }
    }
}

#[test]
fn the_option_wins_over_the_environment_on_either_side_of_the_subcommand() {
    let (_broker, scene) = in_memory();
    run("nonsense", &format!("--url {} publish --queue {}", scene.url, scene.queue), "before").quietly();
    run("nonsense", &format!("publish --url {} --queue {}", scene.url, scene.queue), "after").quietly();
    assert_eq!(scene.ready(), 2);
}

#[test]
fn a_wrong_command_line_exits_with_2_and_says_why() {
    let (_broker, scene) = in_memory();
    for (line, why) in [
        ("publish", "--queue"),
        ("publish --queue=", "a value is required"),
        ("publish --queue q --exchange e", "cannot be used with"),
        ("publish --queue q --key k", "cannot be used with"),
        ("publish --exchange e --declare", "its type can't be guessed"),
        ("consume --exchange e --declare", "its type can't be guessed"),
        ("publish --queue q --header a:b", "NAME=VALUE"),
        ("publish --queue q --header =b", "its name is empty"),
        ("publish --queue q --header a=1 --header a=2", "given twice"),
        ("consume --queue q --endpoints a;b", "joined by ','"),
        ("consume --queue q --count 0", "--count"),
        ("consume --queue q --prefetch 0", "--prefetch"),
    ] {
        let ended = run(&scene.url, line, "");
        assert!(ended.code == Some(2) && ended.stderr.concat().contains(why), "{line}: {:?}", ended.stderr);
    }
}

#[test]
fn a_broker_that_cannot_be_reached_is_one_message() {
    let (broker, _scene) = in_memory();
    let proxy = Proxy::start(broker.listen().unwrap());
    proxy.admit(Admission::Refuse);
    run(&proxy.url(), "publish --queue q", "").failed(&[&proxy.address().to_string(), "refused"]);
    run("", "consume --queue q", "").failed(&["empty"]);
}

#[test]
fn a_failure_gives_its_cause_once() {
    let (broker, scene) = in_memory();
    let down = Proxy::start(broker.listen().unwrap());
    down.admit(Admission::Refuse);
    let listing = format!("queue list --timeout 2 --management-url http://{}", down.address());
    for (url, line) in [(&down.url(), "publish --queue q"), (&scene.url, listing.as_str())] {
        let ended = run(url, line, "");
        assert_eq!(ended.stderr.last().unwrap().matches("Connection refused").count(), 1, "{:?}", ended.stderr);
    }
}

#[test]
fn a_list_of_urls_points_to_endpoints_and_those_are_tried_in_turn() {
    let (broker, scene) = in_memory();
    let down = Proxy::start(broker.listen().unwrap());
    down.admit(Admission::Refuse);

    run(&format!("{},{}", down.url(), scene.url), "publish --queue q", "").failed(&["is a list", "--endpoints"]);

    let line = format!("publish --queue {} --endpoints {},{}", scene.queue, down.address(), broker.listen().unwrap());
    run(&down.url(), &line, "hello").quietly();
    assert_eq!(scene.ready(), 1);
}

#[test]
fn bash_completes_a_subcommand_with_the_printed_script() {
    let ask = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(harebell pub) COMP_CWORD=1
        _harebell harebell pub harebell
        echo "${COMPREPLY[@]}""#;
    let bash = std::process::Command::new("bash").args(["-c", ask, env!("CARGO_BIN_EXE_harebell")]).output().unwrap();
    assert_eq!(String::from_utf8(bash.stdout).unwrap(), "publish\n");
}
