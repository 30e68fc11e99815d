//! Making a fleet, letting machines in and out, and what a wrong URL, key or version gets.

use super::{Team, UNCONFINED, one_command};
use crate::harness::*;
use crate::service::manager::Host;

const HUB_FILE: &str = "../.lev/fleets/team/hub.toml";

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_wrong_url_names_the_cause_and_changes_nothing() {
    let t = Team::before_init(one_command);
    t.db.sql("CREATE ROLE plain LOGIN PASSWORD 'secret'; GRANT CREATE ON DATABASE team TO plain");
    let before = t.db.dump();
    let url = t.db.url();
    let closed = super::Wire::to(t.db.port);
    closed.go_down();
    for (wrong, code, cause) in [
        ("127.0.0.1/team".into(), 2, "does not start with postgres://"),
        (url.replace("/team", ""), 2, "names no database"),
        (url.replace("/team", "/tame"), 1, "database \"tame\" does not exist"),
        (url.replace("owners", "others"), 1, "password authentication failed"),
        (url.replace(":the%20owners%20password", ""), 1, "PGPASSWORD"),
        (url.replace("owner:the%20owners%20password", "plain:secret"), 1, "CREATEROLE"),
        (url.replace(&format!(":{}/", t.db.port), &format!(":{}/", closed.port)), 3, "cannot reach the database"),
        (format!("{url}?sslmode=require"), 3, "does not support TLS"),
    ] {
        let ran = t.laptop.lev(&["fleet", "init", &wrong]);
        ran.failed_with(code, cause);
        assert!(!ran.err.contains("%20") && !ran.err.contains("secret"), "{}", ran.err);
    }
    assert_eq!(t.db.dump(), before);
    assert!(!t.laptop.home.join("fleets").exists());
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn init_again_keeps_the_fleet_and_never_replaces_its_key() {
    let t = Team::new(one_command);
    let run = t.run("Go.", &["--yolo"]);
    let file = t.laptop.read(HUB_FILE).unwrap();
    assert!(!file.contains("owner"), "{file}");
    assert_eq!(t.laptop.sh(&format!("stat -c %a {HUB_FILE}")), "600\n");
    assert_has(&t.laptop.ok(&["fleet", "init", &t.db.url()]), "is at version 1");

    t.db.sql_in("postgres", "CREATE DATABASE empty OWNER owner");
    let before = t.db.dump();
    let empty = t.db.url().replace("/team", "/empty");
    t.laptop.lev(&["fleet", "init", &empty, "--name", "team"]).failed_with(1, "the fleet team is not in");
    t.laptop.lev(&["fleet", "init", &t.db.url(), "--name", "second"]).failed_with(1, "holds a fleet already");
    assert_eq!((t.db.dump(), t.laptop.read(HUB_FILE).unwrap()), (before, file));
    let _m = t.machine("box1");
    t.completes(&run);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_wrong_key_or_version_names_the_cause_and_changes_nothing() {
    let t = Team::new(one_command);
    let m = t.prepare("box1", "", UNCONFINED);
    t.run("Go.", &["--yolo"]);
    let file = t.laptop.read(HUB_FILE).unwrap();
    let invitation = m.world.read("../invitation").unwrap();
    let key = file.lines().find(|line| line.starts_with("key = ")).unwrap();
    let other_key = format!("key = \"{}=\"", "A".repeat(43));
    let before = t.db.dump();
    let all_fail = |words: &str| {
        t.lev(&["run", "-t", "Go."]).failed_with(1, words);
        t.lev(&["fleet", "drain", "box1"]).failed_with(1, words);
        m.world.lev(&["join", "../invitation"]).failed_with(1, words);
    };

    t.laptop.write(HUB_FILE, file.replace(key, &other_key));
    m.world.write("../invitation", invitation.replace(key, &other_key));
    all_fail("is not the one that this database was made with");
    t.laptop.lev(&["fleet", "init", &t.db.url()]).failed_with(1, "is not the one");
    m.world.write("../invitation", invitation.replace(key, "key = \"cut\""));
    m.world.lev(&["join", "../invitation"]).failed_with(1, "invitation:3: ");
    t.laptop.write(HUB_FILE, &file);
    m.world.lev(&["join", t.laptop.work.join(HUB_FILE).to_str().unwrap()]).failed_with(2, "a hub's file");

    m.world.write("../invitation", format!("\u{feff}{}", invitation.replace('\n', "\r\n")));
    t.db.sql("UPDATE lev.fleet SET version = 2");
    all_fail("have version 2, and this lev needs version 1");
    t.laptop.lev(&["fleet", "init", &t.db.url()]).failed_with(1, "upgrade lev");
    t.db.sql("UPDATE lev.fleet SET version = 0");
    all_fail("init URL` migrates them");
    t.db.sql("UPDATE lev.fleet SET version = 1");
    assert_eq!(t.db.dump(), before);
    assert!(!m.world.home.join("fleets/team/machine.toml").exists());
    drop(m.joined());
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn over_tls_the_certificate_is_checked_and_travels_with_the_invitation() {
    let t = Team::before_init(one_command);
    let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    t.laptop.sh(&format!(
        "cd ..; openssl req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=ca
         openssl req -x509 {new_key} -keyout server.key -out server.crt -subj /CN=db -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    for name in ["server.key", "server.crt"] {
        let file = t.db.file(&format!("data/{name}"));
        std::fs::copy(t.laptop.root.join(name), &file).unwrap();
        t.db.own(&file);
    }
    std::fs::write(t.db.file("data/pg_hba.conf"), "local all all trust\nhostssl all all all scram-sha-256\n").unwrap();
    t.db.sql("ALTER SYSTEM SET ssl = on");
    t.db.crash();
    t.db.recover();

    let url = t.db.url();
    t.laptop.lev(&["fleet", "init", &url]).failed_with(1, "no pg_hba.conf entry");
    t.laptop.lev(&["fleet", "init", &format!("{url}?sslmode=require")]).failed_with(3, "sslrootcert=FILE");
    let checked = format!("{url}?sslmode=verify-full&sslrootcert=../ca.pem");
    t.laptop.lev(&["fleet", "init", &checked.replace("127.0.0.1", "localhost")]).failed_with(3, "not valid for name");
    t.laptop.ok(&["fleet", "init", &checked]);
    let _m = t.machine("box1");
    t.completes(&t.run("Go.", &["--yolo"]));
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn the_flags_of_join_are_kept_and_its_service_takes_runs() {
    let t = Team::new(one_command);
    let m = t.prepare("box1", "", "");
    let settings = "../.lev/fleets/team/join.toml";
    std::fs::remove_file(m.world.work.join(settings)).unwrap();
    let host = Host::new(&m.world);
    let remote = t.remote();
    let flags = ["--pool", "linux,big", "--capacity", "3", "--repo", remote.to_str().unwrap()];
    assert_has(
        &host.ok(&[&["join", "../invitation", "--install"], &flags[..]].concat()),
        "installed lev-join-team.service",
    );
    assert!(!m.world.read("../.config/systemd/user/lev-join-team.service").unwrap().contains("password"));
    t.request(&t.run("Go.", &["--pool", "big"]), 0);
    assert_eq!(t.machine_status("box1")["capacity"], 3);
    m.world.lev(&["join"]).failed_with(1, "is running for this fleet already");

    assert_has(&host.ok(&["join", "--uninstall"]), "removed");
    assert_eq!(host.pid(), None);
    m.world.write(settings, m.world.read(settings).unwrap() + "yollo = true\n");
    m.world.lev(&["join"]).failed_with(1, "unknown field `yollo`");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_name_belongs_to_one_home_until_it_is_removed() {
    let t = Team::new(one_command);
    let mut m = t.machine("box1");
    t.lev(&["fleet", "invite", "box1"]).failed_with(1, "has a machine called box1 already");
    t.lev(&["fleet", "drain", "box2"]).failed_with(1, "no machine `box2`");
    let second = World::new(one_command);
    second.write("invitation", m.world.read("../invitation").unwrap());
    second.lev(&["join", "invitation"]).failed_with(1, "has joined with another journal");

    let run = t.run("Go.", &[]);
    t.request(&run, 0);
    t.lev(&["fleet", "remove", "box1"]).failed_with(1, "still has runs that are unfinished");
    t.ok(&["cancel", &run]);
    until("its push", || (t.machine_status("box1")["unpushed"] == 0).then_some(()));
    t.ok(&["fleet", "remove", "box1"]);
    m.wire.cut();
    assert_eq!(m.join.as_mut().unwrap().exit_code(), Some(1));
    let _again = t.machine("box1");
    t.completes(&t.run("Again.", &["--yolo"]));
}
