fn main() -> std::process::ExitCode {
    partwise::Partwise::new().main()
}
