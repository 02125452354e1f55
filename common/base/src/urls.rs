//! The two things that people's URLs have, and that the `url` crate does not read.

const JDBC: &str = "jdbc:";

/// What follows `jdbc:`, if the URL begins so.
pub fn after_jdbc(url: &str) -> Option<&str> {
    let (start, rest) = url.split_at_checked(JDBC.len())?;
    start.eq_ignore_ascii_case(JDBC).then_some(rest)
}

/// Turns `amqp://user@one,two/vhost` into a URL for each host. There is always at least one.
pub fn one_for_each_host(url: &str) -> Vec<String> {
    let Some((scheme, rest)) = url.split_once("://") else {
        return vec![url.to_owned()];
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (account, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    hosts
        .split(',')
        .map(|host| format!("{scheme}://{account}{}{path}", host.trim()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comma_between_hosts_parts_a_url() {
        assert_eq!(
            one_for_each_host("postgres://app:a,b@one:1,[::1]:2/c,d?e=f,g"),
            [
                "postgres://app:a,b@one:1/c,d?e=f,g",
                "postgres://app:a,b@[::1]:2/c,d?e=f,g"
            ]
        );
        assert_eq!(one_for_each_host("postgres:///app"), ["postgres:///app"]);
        assert_eq!(one_for_each_host("a,b"), ["a,b"]);
    }
}
