//! A kubeconfig that reaches its cluster through a SOCKS proxy, as `ssh -D` gives.

use std::{
    io,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use crate::stage::*;

/// Answers one SOCKS5 client, and connects it to the loopback port `to` whatever it asks for.
fn relay(mut client: TcpStream, to: u16) -> io::Result<()> {
    let read = |mut client: &TcpStream, count: u8| {
        let mut bytes = vec![0; count.into()];
        client.read_exact(&mut bytes).map(|()| bytes)
    };
    let methods = read(&client, 2)?[1];
    read(&client, methods)?;
    client.write_all(&[5, 0])?;
    let address = match read(&client, 4)?[..] {
        [5, 1, 0, 1] => 4,
        [5, 1, 0, 3] => read(&client, 1)?[0],
        _ => return Err(io::Error::other("not a CONNECT to a name or an IPv4 address")),
    };
    read(&client, address + 2)?;
    let mut server = TcpStream::connect(("127.0.0.1", to))?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    io::copy(&mut client, &mut server)?;
    server.shutdown(Shutdown::Both)
}

#[tokio::test]
async fn a_command_goes_through_the_kubeconfigs_socks_proxy_as_kubectl_does() {
    let cluster = Cluster::start().await;
    let port = cluster.port();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay(client, port));
        }
    });

    // Nothing listens where the kubeconfig says that the server is, so only the proxy can find it.
    let account = cluster.account("proxied", "operator").await;
    let command = |program: &std::path::Path, args: &[&str]| {
        let mut command = cluster.command(program);
        command.arg(account.flag()).args(args);
        command
    };
    let configure = |flag: &str| {
        stdout(&mut command(&tool("kubectl"), &["config", "set-cluster", "testbed", flag]))
    };
    let doctor = || {
        let output = command(BINARY.as_ref(), &["doctor"]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for host in ["127.0.0.1", "localhost"] {
        configure(&format!("--server=https://{host}:{}", free_port()));
        configure(&format!("--proxy-url=socks5://127.0.0.1:{}", free_port()));
        assert_has(&doctor(), &["cannot reach the API server"]);
        configure(&format!("--proxy-url=socks5://{proxy}"));
        assert_eq!(stdout(&mut command(&tool("kubectl"), &["get", "--raw=/readyz"])), "ok");
        assert_has(&doctor(), &["is not registered"]);
    }
}
