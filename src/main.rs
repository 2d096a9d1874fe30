fn main() -> std::process::ExitCode {
    loopguard::run()
}
