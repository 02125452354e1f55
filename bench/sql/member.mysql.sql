-- mariadb [--init-command='SET @rows = 1500000'] DATABASE < THIS_FILE
-- Drops and recreates the table. The members of member.postgres.sql, in types that every peer compares.
SET @rows = COALESCE(@rows, 1500000);
SET NAMES utf8mb4;

DROP TABLE IF EXISTS member;

CREATE TABLE member (
    id         bigint        NOT NULL PRIMARY KEY,
    name       varchar(80)   NOT NULL,
    email      varchar(120),
    balance    decimal(12,2) NOT NULL,
    birth_date date          NOT NULL,
    updated_at datetime(6)   NOT NULL,
    points     integer       NOT NULL,
    tier       varchar(8)    NOT NULL
) CHARACTER SET utf8mb4;

INSERT INTO member
SELECT i,
       concat(ELT(i % 4 + 1, '김민준', '이서연', 'Ada Park', 'Sean O''Neil'), ' ', i),
       CASE WHEN i % 50 <> 0 THEN concat('member', i, '@example.com') END,
       (i * 48271 % 100000000 - 1000000) * 0.01,
       DATE '1950-01-01' + INTERVAL (i * 7919 % 20000) DAY,
       TIMESTAMP '2020-01-01 00:00:00' + INTERVAL (i * 7000123) MICROSECOND,
       i % 10000,
       ELT(i % 3 + 1, 'free', 'plus', 'pro')
FROM (SELECT CAST(seq AS signed) AS i FROM seq_1_to_4000000000 WHERE seq <= @rows) AS numbers;

ANALYZE TABLE member;
